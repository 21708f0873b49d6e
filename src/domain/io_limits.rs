//! The limits on I/O that a volume asks for, or a claim by its VolumeAttributesClass.

use crate::api::{Feature, Reason};
use crate::cache::{Cache, StoredVolume};
use crate::domain::request::{self, Request};
use crate::domain::store;
use crate::runtime::ReadyCondition;
use crate::types::IoLimits;

pub fn of(cache: &Cache, request: &Request) -> Result<Option<IoLimits>, ReadyCondition> {
    let limits = match request.own_claim() {
        Some(claim) => match claim.attributes_class() {
            Some(name) => of_class(cache, name, request::has_switched(claim))?,
            None => IoLimits::default(),
        },
        None => of_volume(cache, request)?,
    };
    Ok((limits != IoLimits::default()).then_some(limits))
}

fn of_volume(cache: &Cache, request: &Request) -> Result<IoLimits, ReadyCondition> {
    let invalid = |field: &str, why: String| Reason::InvalidSpec.because(format!("spec.{field}: {why}"));
    if request.claim.is_some_and(|claim| claim.attributes_class().is_some()) {
        let why = "its claim names a VolumeAttributesClass; remove that, and set this field";
        return Err(invalid("ioLimits", why.into()));
    }
    let Some(spec) = cache
        .volumes
        .get(request.name())
        .and_then(|it| it.spec.io_limits.as_ref())
    else {
        return Ok(IoLimits::default());
    };
    let throughput = match &spec.throughput {
        serde_json::Value::Null => None,
        given => Some(given.as_str().map_or_else(|| given.to_string(), str::to_owned)),
    };
    Ok(IoLimits {
        iops: spec.iops.and_then(|count| count.try_into().ok()),
        throughput: throughput
            .map(|text| IoLimits::parse_throughput(&text))
            .transpose()
            .map_err(|why| invalid("ioLimits.throughput", why))?,
    })
}

/// A claim that has switched to Berth may still name a class of its old driver's.
fn of_class(cache: &Cache, name: &str, has_switched: bool) -> Result<IoLimits, ReadyCondition> {
    let invalid = |why: String| Reason::InvalidSpec.because(format!("spec.volumeAttributesClassName: {why}"));
    let mut limits = IoLimits::default();
    let class = match cache.attributes_classes.get(name) {
        Some(class) if class.ours => class,
        Some(_) if has_switched => return Ok(limits),
        Some(_) => {
            return Err(invalid(format!(
                "{name} is not for the driver {}",
                crate::api::names::DRIVER
            )));
        }
        None => {
            return Err(invalid(format!(
                "there is no VolumeAttributesClass {name:?} in storage.k8s.io/v1"
            )));
        }
    };
    for (key, value) in class.parameters.iter() {
        let refused = |why: String| invalid(format!("parameter {key:?} of {name}: {why}"));
        match key {
            "iops" | "throughput" if value.eq_ignore_ascii_case("unlimited") => {}
            "iops" => limits.iops = Some(IoLimits::parse_iops(value).map_err(refused)?),
            "throughput" => limits.throughput = Some(IoLimits::parse_throughput(value).map_err(refused)?),
            _ => return Err(refused("Berth knows only iops and throughput".into())),
        }
    }
    Ok(limits)
}

/// What the kernel applies a volume's limits to.
pub fn describe(data: &StoredVolume) -> Option<String> {
    let limits = data.status.io_limits.as_ref()?;
    let scope = if data.attributes().backend.capabilities().own_filesystem {
        "on this volume"
    } else {
        "on the whole disk of its store, since the kernel cannot limit a directory"
    };
    Some(format!("Each of its pods may read, and write, {limits} {scope}"))
}

pub fn why_not_enforced(cache: &Cache, data: &StoredVolume) -> Option<ReadyCondition> {
    data.status.io_limits.as_ref()?;
    let home = cache.stores.get(data.attributes().store.as_str())?;
    let lack = store::supports(home, Feature::IoLimits).err().map(|why| why.message);
    let why = lack.or(data.status.io_unlimited_because.as_deref().map(Into::into))?;
    Some(Reason::NotEnforced.because(format!("its limits on I/O are not in force: {why}")))
}
