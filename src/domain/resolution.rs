//! Which data a request stands for. Every rule that keeps a volume from being silently empty, or somebody else's, is here.

use super::request::Request;
use crate::api::{OnRecreate, Phase, Reason};
use crate::cache::{By, Cache, Kind, Meta, StoredVolume};
use crate::runtime::ReadyCondition;
use crate::types::{OwnerKind, some_of};

pub enum Resolution<'c> {
    /// It has its data. `conflicts` is other unreleased data that claims its name.
    Bound { data: &'c StoredVolume, conflicts: Vec<&'c StoredVolume> },
    /// It should take this data, and set `instead_of` aside.
    Adopt { data: &'c StoredVolume, instead_of: Option<&'c StoredVolume> },
    /// It should get new data, though `older` exists.
    Provision { older: Option<&'c StoredVolume> },
    /// It must wait, and `about` must be kept meanwhile.
    Blocked { condition: ReadyCondition, about: Vec<&'c StoredVolume> },
}

impl<'c> Resolution<'c> {
    pub fn data(&self) -> Option<&'c StoredVolume> {
        match self {
            Self::Bound { data, .. } | Self::Adopt { data, .. } => Some(data),
            Self::Provision { .. } | Self::Blocked { .. } => None,
        }
    }

    pub fn involves(&self, other: &StoredVolume) -> bool {
        let listed = match self {
            Self::Bound { conflicts: listed, .. } | Self::Blocked { about: listed, .. } => listed.as_slice(),
            Self::Adopt { .. } | Self::Provision { .. } => &[],
        };
        listed.iter().copied().chain(self.data()).any(|data| data.id == other.id)
    }
}

/// The object that owns the data now, if it is still there.
pub fn owner_of<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Meta> {
    let owner = &data.attributes().owner;
    cache.table(owner_kind(owner.kind)).meta(&data.owner_name()).filter(|meta| meta.uid == owner.uid)
}

pub fn owner_kind(kind: OwnerKind) -> Kind {
    match kind {
        OwnerKind::PersistentVolume => Kind::BerthVolume,
        OwnerKind::PersistentVolumeClaim => Kind::Pvc,
    }
}

/// The data that carries an owner's UID.
pub fn owned<'c>(cache: &'c Cache, owner: &'c Meta) -> impl Iterator<Item = &'c StoredVolume> {
    let named = cache.stored_volumes.by(By::Claim, owner.name.as_str());
    named.filter(|data| data.attributes().owner.uid == owner.uid && data.status.phase != Phase::Erasing)
}

pub fn ambiguous(request: &Request, pieces: &[&StoredVolume]) -> ReadyCondition {
    let field = match request.kind {
        OwnerKind::PersistentVolume => "spec.restoreFrom",
        OwnerKind::PersistentVolumeClaim => "the annotation berth.dev/restore-from",
    };
    let ids = some_of(pieces.iter().map(|data| format!("{} on {}", data.id, data.status.node)));
    Reason::Ambiguous
        .because(format!("several pieces of data claim this name: {ids}; none is collected until {field} names one"))
}

/// Whether data is from an earlier namespace of the same name, whose tenant may have been somebody else.
pub fn is_foreign(cache: &Cache, data: &StoredVolume) -> bool {
    let owner = &data.attributes().owner;
    !cache.settings.trust_namespace_names
        && cache.namespaces.get(&owner.namespace).is_none_or(|it| it.meta.uid != owner.namespace_uid)
}

/// The latest of the other pieces of data that have a request's name, whoever they were made for.
fn older<'c>(cache: &'c Cache, request: &Request) -> Option<&'c StoredVolume> {
    let named = cache.stored_volumes.by(By::Claim, request.name().as_str()).filter(|data| data.exists());
    named.max_by_key(|data| (!is_foreign(cache, data), data.attributes().released_at))
}

pub fn resolve<'c>(cache: &'c Cache, request: &Request<'c>) -> Resolution<'c> {
    let own: Vec<&StoredVolume> = owned(cache, request.owner).collect();
    let is_ownerless = |data: &StoredVolume| data.attributes().owner.uid.is_empty();
    let passed_over = |data: &StoredVolume| {
        request.insists_on_empty && !data.is_being_restored() && (is_foreign(cache, data) || is_ownerless(data))
    };
    let others = cache.stored_volumes.by(By::Claim, request.name().as_str());
    let (released, unreleased): (Vec<&StoredVolume>, Vec<&StoredVolume>) = others
        .filter(|data| data.attributes().owner.uid != request.owner.uid && data.exists() && !passed_over(data))
        .partition(|data| data.is_released());
    let is = |data: &StoredVolume, id: Option<&str>| Some(data.id.as_str()) == id;
    let (had, chosen) = (request.had.as_deref(), request.restore_from.as_ref().map(|id| id.as_str()));

    if let Some(&first) = own.first() {
        let data = own.iter().copied().find(|data| is(data, had)).unwrap_or(first);
        let conflicts: Vec<&StoredVolume> =
            own.iter().copied().filter(|other| other.id != data.id && other.exists()).chain(unreleased).collect();
        return match conflicts.iter().copied().find(|conflict| is(conflict, chosen)) {
            Some(conflict) => take(cache, request, conflict, Some(data)),
            _ if is(data, chosen) => Resolution::Bound { data, conflicts: Vec::new() },
            _ if own.len() > 1 && !is(data, had) => {
                Resolution::Blocked { condition: ambiguous(request, &own), about: own }
            }
            _ => Resolution::Bound { data, conflicts },
        };
    }
    // An admin's `berth restore` outranks what a template says.
    let mut restored = released.iter().chain(&unreleased).copied().filter(|data| data.is_being_restored());
    if let Some(data) = restored.find(|data| had.is_none() || is(data, had)) {
        return take(cache, request, data, None);
    }
    if let Some(id) = chosen {
        let in_namespace =
            cache.stored_volumes.get(id).filter(|data| data.attributes().owner.namespace == request.name().namespace());
        match in_namespace {
            Some(data) if data.exists() => return take(cache, request, data, None),
            // `berth forget --recreate-empty` gave it up.
            Some(data) if is(data, had) && is_given_up(data) => {}
            _ => {
                let condition = Reason::RestoreFailed
                    .because(format!("this namespace has no data {id}; `berth volumes --released` lists what it has"));
                return Resolution::Blocked { condition, about: released.into_iter().chain(unreleased).collect() };
            }
        }
    }
    match unreleased.as_slice() {
        [] => {}
        // Somebody has turned it down before, or it is a copy that an unfinished import left.
        [only] if is_ownerless(only) => {
            let pieces = [unreleased, released].concat();
            let ids = some_of(pieces.iter().map(|data| &data.id));
            let condition = Reason::Ambiguous.because(format!(
                "data of this name was set aside, or imported and never used. Choose with `berth restore ID` among {ids}; \
                 or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
            ));
            return Resolution::Blocked { condition, about: pieces };
        }
        [only] => return take(cache, request, only, None),
        _ => return Resolution::Blocked { condition: ambiguous(request, &unreleased), about: unreleased },
    }
    if let Some(had) = had.filter(|had| !cache.stored_volumes.get(had).is_some_and(is_given_up)) {
        let condition = Reason::StoreUnavailable.because(format!(
            "this volume had data ({had}) that no store reports now; it returns with its disk. To start empty, delete the volume and apply it again"
        ));
        return Resolution::Blocked { condition, about: released };
    }
    let latest = released.into_iter().max_by_key(|data| (!is_foreign(cache, data), data.attributes().released_at));
    match latest {
        Some(data) if request.on_recreate == OnRecreate::Restore => take(cache, request, data, None),
        _ => Resolution::Provision { older: older(cache, request) },
    }
}

fn is_given_up(data: &StoredVolume) -> bool {
    data.status.phase == Phase::Lost && data.attributes().owner.uid.is_empty()
}

fn take<'c>(
    cache: &'c Cache,
    request: &Request<'c>,
    data: &'c StoredVolume,
    instead_of: Option<&'c StoredVolume>,
) -> Resolution<'c> {
    match obstacle(cache, request, data) {
        Some(condition) => Resolution::Blocked { condition, about: [data].into_iter().chain(instead_of).collect() },
        None => Resolution::Adopt { data, instead_of },
    }
}

fn obstacle(cache: &Cache, request: &Request, data: &StoredVolume) -> Option<ReadyCondition> {
    let (attributes, id) = (data.attributes(), &data.id);
    let failed = |why: String| Some(Reason::RestoreFailed.because(format!("{why}. The data is kept")));
    let reservation = request.reservation.and_then(|name| cache.reservations.get(request.name().sibling(name)));
    let elsewhere = reservation.and_then(|it| it.status.store.as_ref()).filter(|store| **store != attributes.store);
    // A claim's class may have come to mean something else. That is no reason to deny an admin's restore.
    let overrides_class = data.is_being_restored() && request.own_claim().is_some();
    if is_foreign(cache, data) {
        let namespace = &attributes.owner.namespace;
        Some(Reason::RestoreAvailable.because(format!(
            "{id} has this name, but is from an earlier namespace {namespace}. An admin can run `berth restore -n {namespace}`; \
             or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
        )))
    } else if let Some(owner) =
        owner_of(cache, data).filter(|owner| !data.is_released() && owner.uid != request.owner.uid)
    {
        failed(format!("{id} belongs to {} {}; delete that first", owner.kind.name(), owner.name.name()))
    } else if data.spec.import_from.is_some() {
        let state = data.status.problem.as_ref().map_or("its agent has not begun", |problem| &problem.message);
        Some(Reason::Importing.because(format!("{id} is not imported yet: {state}")))
    } else if attributes.backend != request.backend && !overrides_class {
        failed(format!("{id} has the backend {:?}; apply the volume again with that backend", attributes.backend))
    } else if attributes.block != request.block {
        failed(format!("{id} has the other volumeMode; apply the claim again with that one"))
    } else if request.size < attributes.size && request.kind == OwnerKind::PersistentVolume {
        failed(format!("{id} has the size {0}, and cannot shrink; set spec.size to at least {0}", attributes.size))
    } else if let Some(store) = elsewhere.filter(|_| !overrides_class) {
        failed(format!(
            "{id} is on {}, but the Reservation is on {store}; use another Reservation, or none",
            attributes.store
        ))
    } else {
        None
    }
}
