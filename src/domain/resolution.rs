//! Which data a request stands for. Every rule that keeps a volume from being silently empty, or somebody else's, is here.

use super::data::lifecycle::Ownership;
use super::data::{clones, lifecycle, lineage};
use super::request::Request;
use super::source;
use crate::api::{Fill, OnRecreate, Phase, Reason, names};
use crate::cache::{By, Cache, Kind, Meta, StoredVolume};
use crate::domain::standby;
use crate::runtime::ReadyCondition;
use crate::types::{OwnerKind, Role, some_of};

pub enum Resolution<'c> {
    /// It has its data. `conflicts` is other unreleased data that claims its name.
    Bound {
        data: &'c StoredVolume,
        conflicts: Vec<&'c StoredVolume>,
    },
    /// It should take this data, and set `instead_of` aside.
    Adopt {
        data: &'c StoredVolume,
        instead_of: Option<&'c StoredVolume>,
    },
    /// It should get new data, though `older` exists.
    Provision { older: Option<&'c StoredVolume> },
    /// It must wait, and `about` must be kept meanwhile.
    Blocked {
        condition: ReadyCondition,
        about: Vec<&'c StoredVolume>,
    },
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
        listed
            .iter()
            .copied()
            .chain(self.data())
            .any(|data| data.id == other.id)
    }
}

fn blocked<'c>(condition: ReadyCondition, about: &[&'c StoredVolume]) -> Resolution<'c> {
    let about = about.to_vec();
    Resolution::Blocked { condition, about }
}

/// The object that owns the data now, if it is still there.
pub fn owner_of<'c>(cache: &'c Cache, data: &StoredVolume) -> Option<&'c Meta> {
    let owner = &data.attributes().owner;
    cache
        .table(owner_kind(owner.kind))
        .meta(&data.owner_name())
        .filter(|meta| meta.uid == owner.uid)
}

pub fn owner_kind(kind: OwnerKind) -> Kind {
    match kind {
        OwnerKind::PersistentVolume => Kind::BerthVolume,
        OwnerKind::PersistentVolumeClaim => Kind::Pvc,
        OwnerKind::Snapshot => Kind::Snapshot,
    }
}

/// The data that carries an owner's UID.
pub fn owned<'c>(cache: &'c Cache, owner: &'c Meta) -> impl Iterator<Item = &'c StoredVolume> {
    let named = cache.stored_volumes.by(By::Claim, owner.name.as_str());
    named.filter(|data| data.attributes().owner.uid == owner.uid && data.status.phase != Phase::Erasing)
}

pub fn ambiguous(request: &Request, pieces: &[&StoredVolume]) -> ReadyCondition {
    let field = if request.own_claim().is_some() {
        "the annotation berth.dev/restore-from"
    } else {
        "spec.restoreFrom"
    };
    let ids = some_of(pieces.iter().map(|data| format!("{} on {}", data.id, data.status.node)));
    Reason::Ambiguous.because(format!(
        "several pieces of data claim this name: {ids}; none is collected until {field} names one"
    ))
}

/// Whether data is from an earlier namespace of the same name, whose tenant may have been somebody else.
pub fn is_foreign(cache: &Cache, data: &StoredVolume) -> bool {
    let owner = &data.attributes().owner;
    !cache.settings.trust_namespace_names
        && cache
            .namespaces
            .get(&owner.namespace)
            .is_none_or(|it| it.meta.uid != *owner.namespace_uid)
}

/// The latest of the other pieces of data that have a request's name, whoever they were made for.
fn older<'c>(cache: &'c Cache, request: &Request) -> Option<&'c StoredVolume> {
    let named = cache
        .stored_volumes
        .by(By::Claim, request.name().as_str())
        .filter(|data| data.exists());
    named.max_by_key(|data| (!is_foreign(cache, data), data.attributes().released_at))
}

/// Tries the rules in this order, and takes the first that has an answer:
///
/// 1. Data that carries the owner's UID is its own; of several generations, the highest.
/// 2. An owner that a Restore or a switch is about to give data waits for that.
/// 3. Data that `restoreFrom` names.
/// 4. Data of this name that nobody gave up, unless a later standby has lost its primary. The owner then waits.
/// 5. An owner that once had data waits for it, and never starts empty.
/// 6. The latest released data of this name, if `onRecreate` is Restore and the request names no other source.
///    Otherwise new data.
pub fn resolve<'c>(cache: &'c Cache, request: &Request<'c>) -> Resolution<'c> {
    let candidates = Candidates::of(cache, request);
    candidates
        .own()
        .or_else(|| candidates.awaits_restore())
        .or_else(|| candidates.chosen())
        .or_else(|| candidates.has_standby())
        .or_else(|| candidates.never_released())
        .or_else(|| candidates.awaited())
        .unwrap_or_else(|| candidates.released_or_new())
}

/// The data that has a request's name.
struct Candidates<'c, 'r> {
    cache: &'c Cache,
    request: &'r Request<'c>,
    own: Vec<&'c StoredVolume>,
    released: Vec<&'c StoredVolume>,
    unreleased: Vec<&'c StoredVolume>,
}

impl<'c, 'r> Candidates<'c, 'r> {
    fn of(cache: &'c Cache, request: &'r Request<'c>) -> Self {
        let is_passed_over = |data: &StoredVolume| {
            let is_not_its_own = is_foreign(cache, data)
                || lifecycle::ownership(data) != Ownership::Owned
                || clones::names_another_source(request, data);
            matches!(data.role(), Role::Incoming(_)) || request.insists_on_empty && is_not_its_own
        };
        let (released, unreleased) = cache
            .stored_volumes
            .by(By::Claim, request.name().as_str())
            .filter(|data| data.attributes().owner.uid != request.owner.uid)
            .filter(|data| data.exists() && !is_passed_over(data))
            .partition(|data| data.is_released() || data.is_superseded());
        let is_outdated = |old: &StoredVolume| owned(cache, request.owner).any(|new| lineage::supersedes(new, old));
        Self {
            cache,
            request,
            own: owned(cache, request.owner).filter(|data| !is_outdated(data)).collect(),
            released,
            unreleased,
        }
    }

    /// Whether the owner's status or PV shows that it has had this data.
    fn had(&self, data: &StoredVolume) -> bool {
        self.request.had.as_deref() == Some(data.id.as_str())
    }

    fn is_chosen(&self, data: &StoredVolume) -> bool {
        self.request.restore_from.as_ref() == Some(&data.id)
    }

    fn adopt(&self, data: &'c StoredVolume, instead_of: Option<&'c StoredVolume>) -> Resolution<'c> {
        match obstacle(self.cache, self.request, data) {
            Some(condition) => Resolution::Blocked {
                condition,
                about: [data].into_iter().chain(instead_of).collect(),
            },
            None => Resolution::Adopt { data, instead_of },
        }
    }

    fn contested(&self, pieces: &[&'c StoredVolume]) -> Resolution<'c> {
        blocked(ambiguous(self.request, pieces), pieces)
    }

    fn own(&self) -> Option<Resolution<'c>> {
        let data = *self.own.iter().find(|data| self.had(data)).or(self.own.first())?;
        let other_own = self.own.iter().filter(|other| other.id != data.id && other.exists());
        let conflicts: Vec<&StoredVolume> = other_own.chain(&self.unreleased).copied().collect();
        if let Some(chosen) = conflicts.iter().find(|conflict| self.is_chosen(conflict)) {
            return Some(self.adopt(chosen, Some(data)));
        }
        if self.is_chosen(data) {
            return Some(Resolution::Bound {
                data,
                conflicts: Vec::new(),
            });
        }
        if self.own.len() > 1 && !self.had(data) {
            return Some(self.contested(&self.own));
        }
        Some(Resolution::Bound { data, conflicts })
    }

    fn awaits_restore(&self) -> Option<Resolution<'c>> {
        let (request, status) =
            super::replacements::of_claim(self.cache, self.request.name()).find(|(request, status)| {
                request.kind == Kind::Restore || status.volumes.iter().all(|it| it.from.is_none())
            })?;
        let (kind, name, state) = (request.kind.name(), request.name.name(), status.message());
        let message = format!("it gets its data from {kind} {name}, where {state}");
        Some(blocked(Reason::CuttingOver.because(message), &[]))
    }

    fn chosen(&self) -> Option<Resolution<'c>> {
        let id = self.request.restore_from.as_ref()?;
        let found = self.cache.stored_volumes.get(id.as_str());
        let condition = match found.filter(|data| data.attributes().owner.namespace == self.request.name().namespace())
        {
            // The field may be from before the replacement, or meant to undo it.
            Some(data) if data.is_superseded() && data.owner_name() == *self.request.name() => Reason::Ambiguous
                .because(format!(
                    "it names {id}, which was superseded; run `berth restore {id}` to have that, or remove the name"
                )),
            Some(data) if data.exists() => return Some(self.adopt(data, None)),

            _ if found.is_some_and(|data| self.had(data)) => Reason::RestoreFailed.because(format!(
                "its PV has {id}, the data of another namespace. To hand that over, an admin sets the PV's \
                 claimRef to this claim, and removes the PV's annotation {}",
                names::BOUND_BY_CONTROLLER
            )),
            _ => Reason::RestoreFailed.because(format!(
                "this namespace has no data {id}; `berth volumes --released` lists what it has"
            )),
        };
        Some(blocked(
            condition,
            &[self.released.as_slice(), &self.unreleased].concat(),
        ))
    }

    fn never_released(&self) -> Option<Resolution<'c>> {
        match self.unreleased.as_slice() {
            [] => None,
            [only] if clones::names_another_source(self.request, only) && !self.had(only) => {
                let condition = Reason::Ambiguous.because(format!(
                    "it names a source, and {0} has its name, is not from that source, and was never given up. \
                     `berth restore {0}` takes that data; onRecreate: Empty (on a claim, the annotation \
                     berth.dev/on-recreate) takes the source's",
                    only.id
                ));
                Some(blocked(condition, &[only]))
            }
            [only] if lifecycle::ownership(only) == Ownership::Owned => Some(self.adopt(only, None)),
            // Somebody has turned it down before, or it is a copy that an unfinished import left.
            [_] => {
                let pieces = [self.unreleased.as_slice(), &self.released].concat();
                let ids = some_of(pieces.iter().map(|data| &data.id));
                let condition = Reason::Ambiguous.because(format!(
                    "data of this name was set aside, or imported and never used. Choose with `berth restore ID` among {ids}; \
                     or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
                ));
                Some(blocked(condition, &pieces))
            }
            several => Some(self.contested(several)),
        }
    }

    fn has_standby(&self) -> Option<Resolution<'c>> {
        let standby = standby::survivor(self.cache, self.request.name()).filter(|_| !self.request.insists_on_empty)?;
        if self.unreleased.iter().any(|data| data.made_at() >= standby.made_at()) {
            return None;
        }
        let condition = Reason::RestoreAvailable.because(format!(
            "no store reports its data, and its standby {} is on {}. Mount that data's disk on any node, or run `berth \
             failover {}`; or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)",
            standby.id,
            standby.status.node,
            self.request.name().name()
        ));
        Some(blocked(
            condition,
            &[self.released.as_slice(), &self.unreleased].concat(),
        ))
    }

    fn awaited(&self) -> Option<Resolution<'c>> {
        let had = self.request.had.as_deref()?;
        let name = self.request.name().name();
        let why = match self.cache.stored_volumes.get(had).and_then(|old| old.superseded_by()) {
            Some(new) => format!(
                "its data {had} was superseded by {new}, which is released or on a disk that is away. Wait for that disk, \
                 or choose among `berth volumes --released` with `berth restore ID`"
            ),
            None => format!(
                "it had the data {had}, which no store reports now. Mount that disk on any node to get it back, or run \
                 `berth restore {name} --empty` to start afresh"
            ),
        };
        Some(blocked(Reason::StoreUnavailable.because(why), &self.released))
    }

    fn released_or_new(&self) -> Resolution<'c> {
        let latest = self
            .released
            .iter()
            .filter(|data| !data.is_superseded())
            .max_by_key(|data| {
                let has_its_source = !clones::names_another_source(self.request, data);
                (
                    !is_foreign(self.cache, data),
                    has_its_source,
                    data.attributes().released_at,
                )
            });
        let new = || Resolution::Provision {
            older: older(self.cache, self.request),
        };
        let Some(data) = latest.filter(|_| self.request.on_recreate == OnRecreate::Restore) else {
            return new();
        };
        match clones::is_from_its_source(self.cache, self.request, data) {
            Ok(true) => self.adopt(data, None),
            Ok(false) if clones::has_its_source(self.cache, self.request) => new(),
            // The name may be a mistake, and the data all that its user has.
            Ok(false) => match source::find(self.cache, self.request) {
                Ok(_) => new(),
                Err(condition) => blocked(condition, &[data]),
            },
            Err(condition) => blocked(condition, &[data]),
        }
    }
}

/// Why no volume of its namespace can have some data, if so.
pub fn can_be_taken(cache: &Cache, data: &StoredVolume) -> Result<(), ReadyCondition> {
    let (id, namespace) = (&data.id, &data.attributes().owner.namespace);
    let failed = |why: String| Err(Reason::RestoreFailed.because(format!("{why}. The data is kept")));
    match data.role() {
        Role::Snapshot(_) => failed(format!(
            "{id} is a snapshot's; use copyOf, after `berth restore {id}` if its Snapshot is gone"
        )),
        Role::Incoming(incoming) => failed(format!("{id} is being made for {}", incoming.by)),
        Role::Standby(_) => failed(format!("{id} is a standby, which `berth failover` promotes")),
        _ if data.spec.fill != Fill::Nothing => failed(format!("{id} is a copy that was never finished")),
        _ if is_foreign(cache, data) => Err(Reason::RestoreAvailable.because(format!(
            "{id} has this name, but is from an earlier namespace {namespace}. An admin can run `berth restore -n {namespace}`; \
             or start afresh with onRecreate: Empty (on a claim, the annotation berth.dev/on-recreate)"
        ))),
        Role::Volume | Role::Superseded(_) | Role::SetAside => Ok(()),
    }
}

fn obstacle(cache: &Cache, request: &Request, data: &StoredVolume) -> Option<ReadyCondition> {
    let (attributes, id) = (data.attributes(), &data.id);
    let failed = |why: String| Some(Reason::RestoreFailed.because(format!("{why}. The data is kept")));
    let reservation = request
        .reservation
        .and_then(|name| cache.reservations.get(request.name().sibling(name)));
    let elsewhere = reservation
        .and_then(|it| it.status.store.as_ref())
        .filter(|store| **store != attributes.store);

    // A claim keeps its class when its data is converted.
    let was_converted = request.own_claim().is_some() && request.backend.converts_to(attributes.backend);
    let takes_either = attributes.automatic_backend && !request.backend.capabilities().own_filesystem;
    if let Err(condition) = can_be_taken(cache, data) {
        Some(condition)
    } else if let Some(owner) =
        owner_of(cache, data).filter(|owner| !data.is_released() && owner.uid != request.owner.uid)
    {
        failed(format!(
            "{id} belongs to {} {}; delete that first",
            owner.kind.name(),
            owner.name.name()
        ))
    } else if attributes.backend != request.backend && !was_converted && !takes_either {
        failed(format!(
            "{id} has the backend {:?}; apply the volume again with that backend",
            attributes.backend
        ))
    } else if attributes.block != request.block {
        failed(format!(
            "{id} has the other volumeMode; apply the claim again with that one"
        ))
    } else if request.size < attributes.size && request.kind == OwnerKind::PersistentVolume {
        failed(format!(
            "{id} has the size {0}, and cannot shrink in a restore; set spec.size to at least {0}",
            attributes.size
        ))
    } else if let Some(store) = elsewhere {
        failed(format!(
            "{id} is on {}, but the Reservation is on {store}; use another Reservation, or none",
            attributes.store
        ))
    } else {
        None
    }
}
