//! `berth failover`: a Restore from standbys.

use super::follow::{self, Blocked, Wanted};
use crate::api::{RestoreSpec, names};
use crate::cache::{Cache, Kind, Name};
use crate::cli::cluster::change::Consent;
use crate::cli::cluster::connection::Connection;
use crate::cli::cluster::subject;
use crate::cli::output::say;
use crate::domain::data::consumers;
use crate::domain::request::{self, DEFAULT_KEEP_FOR};
use crate::domain::{standby, workloads};
use crate::types::some_of;
use anyhow::ensure;
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub struct Arguments {
    /// The volumes or claims. All else that must run on their node goes too
    #[arg(value_name = "VOLUME", required = true)]
    volumes: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(connection: &Connection, arguments: Arguments) -> anyhow::Result<()> {
    let namespace = &connection.namespace;
    let kinds = [Kind::BerthVolume, Kind::Pvc, Kind::Pod, Kind::Restore];
    let mut cache = connection.cache_here(&kinds).await?;
    let is_admin = connection.load_if_allowed(&mut cache, Kind::StoredVolume).await;
    connection.load_if_allowed(&mut cache, Kind::Namespace).await;
    let mut spec = RestoreSpec::default();
    spec.from.standby = true;
    for given in &arguments.volumes {
        let volume = subject::volume(given)?;
        let is_there = request::holder_of(&cache, &Name::new(namespace, volume)).is_some();
        ensure!(
            is_there,
            "there is no volume or claim {namespace}/{volume}; `berth volumes` lists them"
        );
        if !spec.volumes.iter().any(|known| known == volume) {
            spec.volumes.push(volume.into());
        }
    }
    let mut claims: Vec<Name> = spec.volumes.iter().map(|it| Name::new(namespace, it)).collect();
    // With their primaries gone, nothing else says which standbys share their instants.
    for other in claims.clone().iter().flat_map(|it| workloads::written_with(&cache, it)) {
        let claim = Name::new(namespace, &other);
        if !claims.contains(&claim) && standby::survivor(&cache, &claim).is_some() {
            spec.volumes.push(claim.name().into());
            claims.push(claim);
        }
    }
    if !arguments.consent.given(&plan_lines(&cache, &claims)?)? {
        return Ok(());
    }
    if is_admin {
        let survivors = claims.iter().filter_map(|claim| standby::survivor(&cache, claim));
        super::restore::hand_to_namespaces(connection, &cache, survivors.map(|it| &it.id)).await?;
    }
    let wanted = Wanted::new(&cache, namespace, "failover", spec);
    for status in follow::carry_out(connection, &[wanted], Blocked::CallOff).await? {
        say(format!("Failed over: {}.", status.message()));
        if !status.replaced.is_empty() {
            say(format!(
                "The data from before is Released, and `berth restore ID --to NAME` shows it once its disk is there: {}",
                some_of(&status.replaced)
            ));
        }
    }
    Ok(())
}

/// What a volume or a claim says of its standby. Its user may be unable to see the StoredVolumes.
fn state_of(cache: &Cache, claim: &Name) -> Option<String> {
    if let Some(volume) = cache.volumes.get(claim)
        && let Some(status) = &volume.status.standby
    {
        return Some(status.message.clone());
    }
    let noted = cache
        .claims
        .get(claim)
        .and_then(|it| it.meta.annotation(names::STANDBY));
    let of_survivor =
        || standby::survivor(cache, claim).map(|it| format!("its standby on {} is all that is left", it.status.node));
    noted
        .and_then(|it| Some(it.split_once(": ")?.1.to_owned()))
        .or_else(of_survivor)
}

fn plan_lines(cache: &Cache, claims: &[Name]) -> anyhow::Result<Vec<String>> {
    let mut all: BTreeSet<Name> = claims.iter().cloned().collect();
    for claim in claims {
        let name = claim.name();
        ensure!(
            state_of(cache, claim).is_some(),
            "{name} has no standby; the manual's page on standbys says how to give it one"
        );
        let state = state_of(cache, claim).unwrap_or_default();
        ensure!(!state.starts_with(standby::HAS_NONE), "{name}: {state}");
        all.extend(
            workloads::written_with(cache, claim)
                .iter()
                .map(|other| claim.sibling(other)),
        );
    }
    let promote = |claim: &Name| {
        Some(format!(
            "promote the standby of {}: {}",
            claim.name(),
            state_of(cache, claim)?
        ))
    };
    let mut lines: Vec<String> = all.iter().filter_map(promote).collect();
    let pods: BTreeSet<&str> = all
        .iter()
        .flat_map(|it| consumers::pods_of(cache, it))
        .map(|it| it.meta.name.name())
        .collect();
    if !pods.is_empty() {
        lines.push(format!(
            "stop {}, which a workload then makes again on the standby's node",
            some_of(pods)
        ));
    }
    lines.push(format!(
        "if their node answers, send a last round and lose nothing; if not, DO WITHOUT what the standbys lack, which stays on \
         that node's disk for at least {DEFAULT_KEEP_FOR} after its return"
    ));
    Ok(lines)
}
