//! Which data a request stands for. Every rule that keeps a volume from being silently empty, or somebody else's, is here.

use super::Verdict;
use super::request::Request;
use crate::api::{OnRecreate, Phase, Reason};
use crate::model::{OwnerKind, some_of};
use crate::world::{By, Data, Kind, Meta, World};

pub enum Source<'w> {
    /// It has its data. `rivals` is other unreleased data that claims its name.
    Own { data: &'w Data, rivals: Vec<&'w Data> },
    /// It should take this data, and set `instead_of` aside.
    Take { data: &'w Data, instead_of: Option<&'w Data> },
    /// It should get new data, though `older` exists.
    Fresh { older: Option<&'w Data> },
    /// It must wait, and `about` must be kept meanwhile.
    Blocked { verdict: Verdict, about: Vec<&'w Data> },
}

impl<'w> Source<'w> {
    pub fn data(&self) -> Option<&'w Data> {
        match self {
            Self::Own { data, .. } | Self::Take { data, .. } => Some(data),
            Self::Fresh { .. } | Self::Blocked { .. } => None,
        }
    }

    pub fn involves(&self, other: &Data) -> bool {
        let listed = match self {
            Self::Own { rivals: listed, .. } | Self::Blocked { about: listed, .. } => listed.as_slice(),
            Self::Take { .. } | Self::Fresh { .. } => &[],
        };
        listed.iter().copied().chain(self.data()).any(|data| data.id == other.id)
    }
}

/// The object that owns the data now, if it is still there.
pub fn owner_of<'w>(world: &'w World, data: &Data) -> Option<&'w Meta> {
    let owner = &data.terms().owner;
    world.table(owner_kind(owner.kind)).meta(&data.owner_name()).filter(|meta| meta.uid == owner.uid)
}

pub fn owner_kind(kind: OwnerKind) -> Kind {
    match kind {
        OwnerKind::PersistentVolume => Kind::Volume,
        OwnerKind::PersistentVolumeClaim => Kind::Claim,
    }
}

/// The data that carries an owner's UID.
pub fn owned<'w>(world: &'w World, owner: &'w Meta) -> impl Iterator<Item = &'w Data> {
    let named = world.data.by(By::Claim, owner.name.as_str());
    named.filter(|data| data.terms().owner.uid == owner.uid && data.status.phase != Phase::Erasing)
}

pub fn ambiguous(request: &Request, pieces: &[&Data]) -> Verdict {
    let field = match request.kind {
        OwnerKind::PersistentVolume => "spec.restoreFrom",
        OwnerKind::PersistentVolumeClaim => "the annotation berth.dev/restore-from",
    };
    let ids = some_of(pieces.iter().map(|data| format!("{} on {}", data.id, data.status.node)));
    Reason::Ambiguous
        .because(format!("several pieces of data claim this name: {ids}; none is collected until {field} names one"))
}

/// Whether data is from an earlier namespace of the same name, whose tenant may have been somebody else.
pub fn is_foreign(world: &World, data: &Data) -> bool {
    let owner = &data.terms().owner;
    !world.settings.trust_namespace_names
        && world.namespaces.get(&owner.namespace).is_none_or(|it| it.meta.uid != owner.namespace_uid)
}

/// The latest of the other pieces of data that have a request's name, whoever they were made for.
fn older<'w>(world: &'w World, request: &Request) -> Option<&'w Data> {
    let named = world.data.by(By::Claim, request.name().as_str()).filter(|data| data.exists());
    named.max_by_key(|data| (!is_foreign(world, data), data.terms().released_at))
}

pub fn find<'w>(world: &'w World, request: &Request<'w>) -> Source<'w> {
    let own: Vec<&Data> = owned(world, request.owner).collect();
    let is_ownerless = |data: &Data| data.terms().owner.uid.is_empty();
    let passed_over = |data: &Data| {
        request.insists_on_empty && !data.is_being_restored() && (is_foreign(world, data) || is_ownerless(data))
    };
    let others = world.data.by(By::Claim, request.name().as_str());
    let (released, unreleased): (Vec<&Data>, Vec<&Data>) = others
        .filter(|data| data.terms().owner.uid != request.owner.uid && data.exists() && !passed_over(data))
        .partition(|data| data.is_released());
    let is = |data: &Data, id: Option<&str>| Some(data.id.as_str()) == id;
    let (had, chosen) = (request.had.as_deref(), request.restore_from.as_ref().map(|id| id.as_str()));

    if let Some(&first) = own.first() {
        let data = own.iter().copied().find(|data| is(data, had)).unwrap_or(first);
        let rivals: Vec<&Data> =
            own.iter().copied().filter(|other| other.id != data.id && other.exists()).chain(unreleased).collect();
        return match rivals.iter().copied().find(|rival| is(rival, chosen)) {
            Some(rival) => take(world, request, rival, Some(data)),
            _ if is(data, chosen) => Source::Own { data, rivals: Vec::new() },
            _ if own.len() > 1 && !is(data, had) => Source::Blocked { verdict: ambiguous(request, &own), about: own },
            _ => Source::Own { data, rivals },
        };
    }
    // An admin's `berth restore` outranks what a template says.
    let mut restored = released.iter().chain(&unreleased).copied().filter(|data| data.is_being_restored());
    if let Some(data) = restored.find(|data| had.is_none() || is(data, had)) {
        return take(world, request, data, None);
    }
    if let Some(id) = chosen {
        let in_namespace = world.data.get(id).filter(|data| data.terms().owner.namespace == request.name().namespace());
        match in_namespace {
            Some(data) if data.exists() => return take(world, request, data, None),
            // `berth forget --recreate-empty` gave it up.
            Some(data) if is(data, had) && is_given_up(data) => {}
            _ => {
                let verdict = Reason::RestoreFailed
                    .because(format!("this namespace has no data {id}; `berth volumes --released` lists what it has"));
                return Source::Blocked { verdict, about: released.into_iter().chain(unreleased).collect() };
            }
        }
    }
    match unreleased.as_slice() {
        [] => {}
        // Somebody has turned it down before, or it is a copy that an unfinished import left.
        [only] if is_ownerless(only) => {
            let pieces = [unreleased, released].concat();
            let ids = some_of(pieces.iter().map(|data| &data.id));
            let verdict = Reason::Ambiguous.because(format!(
                "data of this name was set aside, or imported and never used. Choose with `berth restore ID` among {ids}; \
                 or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
            ));
            return Source::Blocked { verdict, about: pieces };
        }
        [only] => return take(world, request, only, None),
        _ => return Source::Blocked { verdict: ambiguous(request, &unreleased), about: unreleased },
    }
    if let Some(had) = had.filter(|had| !world.data.get(had).is_some_and(is_given_up)) {
        let verdict = Reason::StoreUnavailable.because(format!(
            "this volume had data ({had}) that no store reports now; it returns with its disk. To start empty, delete the volume and apply it again"
        ));
        return Source::Blocked { verdict, about: released };
    }
    let latest = released.into_iter().max_by_key(|data| (!is_foreign(world, data), data.terms().released_at));
    match latest {
        Some(data) if request.on_recreate == OnRecreate::Restore => take(world, request, data, None),
        _ => Source::Fresh { older: older(world, request) },
    }
}

fn is_given_up(data: &Data) -> bool {
    data.status.phase == Phase::Lost && data.terms().owner.uid.is_empty()
}

fn take<'w>(world: &'w World, request: &Request<'w>, data: &'w Data, instead_of: Option<&'w Data>) -> Source<'w> {
    match obstacle(world, request, data) {
        Some(verdict) => Source::Blocked { verdict, about: [data].into_iter().chain(instead_of).collect() },
        None => Source::Take { data, instead_of },
    }
}

fn obstacle(world: &World, request: &Request, data: &Data) -> Option<Verdict> {
    let (terms, id) = (data.terms(), &data.id);
    let failed = |why: String| Some(Reason::RestoreFailed.because(format!("{why}. The data is kept")));
    let reservation = request.reservation.and_then(|name| world.reservations.get(request.name().sibling(name)));
    let elsewhere = reservation.and_then(|it| it.status.store.as_ref()).filter(|store| **store != terms.store);
    // A claim's class may have come to mean something else. That is no reason to deny an admin's restore.
    let overrides_class = data.is_being_restored() && request.own_claim().is_some();
    if is_foreign(world, data) {
        let namespace = &terms.owner.namespace;
        Some(Reason::RestoreAvailable.because(format!(
            "{id} has this name, but is from an earlier namespace {namespace}. An admin can run `berth restore -n {namespace}`; \
             or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
        )))
    } else if let Some(owner) =
        owner_of(world, data).filter(|owner| !data.is_released() && owner.uid != request.owner.uid)
    {
        failed(format!("{id} belongs to {} {}; delete that first", owner.kind.name(), owner.name.name()))
    } else if data.spec.import_from.is_some() {
        let state = data.status.problem.as_ref().map_or("its agent has not begun", |problem| &problem.message);
        Some(Reason::Importing.because(format!("{id} is not imported yet: {state}")))
    } else if terms.backend != request.backend && !overrides_class {
        failed(format!("{id} has the backend {:?}; apply the volume again with that backend", terms.backend))
    } else if terms.block != request.block {
        failed(format!("{id} has the other volumeMode; apply the claim again with that one"))
    } else if request.size < terms.size && request.kind == OwnerKind::PersistentVolume {
        failed(format!("{id} has the size {0}, and cannot shrink; set spec.size to at least {0}", terms.size))
    } else if let Some(store) = elsewhere.filter(|_| !overrides_class) {
        failed(format!(
            "{id} is on {}, but the Reservation is on {store}; use another Reservation, or none",
            terms.store
        ))
    } else {
        None
    }
}
