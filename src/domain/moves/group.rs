//! All that must be on one node together: volumes, their Reservations, the pods of both, and those pods' other volumes.

use crate::api::{MoveSpec, Phase, Reason};
use crate::cache::{By, Cache, Move, Name, Pod, PodPhase, Pvc, Reservation, StoredVolume};
use crate::domain::request::Request;
use crate::domain::resolution::{self, Resolution};
use crate::domain::restore::Present;
use crate::domain::{ledger, membership, source, standby, workloads};
use crate::runtime::ReadyCondition;
use crate::types::StoreId;

/// Each has a connection of its own.
pub const MOST_VOLUMES: usize = 32;

pub struct Volume<'c> {
    pub request: Request<'c>,
    pub data: &'c StoredVolume,
}

#[derive(Default)]
pub struct Group<'c> {
    pub volumes: Vec<Volume<'c>>,
    pub reservations: Vec<&'c Reservation>,
    /// Those that have not finished, on a node or not.
    pub pods: Vec<&'c Pod>,
    /// Those that its workloads will make when they are scaled up.
    pub absent_pods: Vec<Pod>,
    /// The stores of what was asked for. What else is on the node may stay there, if the node does.
    pub leaving: Vec<&'c StoreId>,
    pub node: &'c str,
    /// Whether a volume whose data is lost belongs to it too.
    takes_lost: bool,
}

/// The claim that a volume populator made this one for. Populators end the name of their own with the other's UID.
fn filled_for<'c>(cache: &'c Cache, claim: &Name) -> Option<&'c Pvc> {
    const UID_LENGTH: usize = 36;
    let name = claim.name();
    let uid = name.get(name.len().checked_sub(UID_LENGTH)?..)?;
    cache.claims.by(By::Populating, uid).next()
}

/// A volume with data that no other data contests.
fn settled<'c>(cache: &'c Cache, name: &Name, takes_lost: bool) -> Result<Volume<'c>, ReadyCondition> {
    let data = match source::data_of(cache, name) {
        Err(_) if takes_lost && let Ok(Present::Data(lost)) = Present::of(cache, name) => lost,
        other => other?,
    };
    let request = Request::named(cache, name).unwrap_or_else(|| Err(Reason::SourceUnavailable.because(name)))?;
    if let Some(filled) = filled_for(cache, name) {
        return Err(Reason::Populating.because(format!(
            "a volume populator is filling {} for the claim {}, and it can move once that claim is bound",
            name.name(),
            filled.meta.name
        )));
    }
    match resolution::resolve(cache, &request) {
        Resolution::Bound { conflicts, .. } if !conflicts.is_empty() => {
            Err(Reason::SourceUnavailable.because(format!(
                "several pieces of data claim the name {0}; `berth why {0}` says more",
                name.name()
            )))
        }
        _ => Ok(Volume { request, data }),
    }
}

impl<'c> Group<'c> {
    pub fn of(cache: &'c Cache, namespace: &str, spec: &MoveSpec) -> Result<Self, ReadyCondition> {
        Self::default().gather(cache, namespace, spec)
    }

    /// The same, for what may take the place of data that is lost.
    pub fn with_lost(cache: &'c Cache, namespace: &str, spec: &MoveSpec) -> Result<Self, ReadyCondition> {
        let group = Self {
            takes_lost: true,
            ..Self::default()
        };
        group.gather(cache, namespace, spec)
    }

    fn gather(self, cache: &'c Cache, namespace: &str, spec: &MoveSpec) -> Result<Self, ReadyCondition> {
        let mut group = self;
        for name in &spec.volumes {
            let volume = settled(cache, &Name::new(namespace, name), group.takes_lost)?;
            if volume.request.ephemeral {
                return Err(
                    Reason::InvalidSpec.because(format!("{name} is an ephemeral volume, which ends with its pod"))
                );
            }
            group.leaving.push(&volume.data.attributes().store);
            group.add_volume(cache, volume)?;
        }
        if !spec.reservation.is_empty() {
            let name = &spec.reservation;
            let reservation = cache.reservations.get(Name::new(namespace, name));
            let reservation = reservation.ok_or_else(|| {
                Reason::ReservationMissing.because(format!("there is no Reservation {name} in this namespace"))
            })?;
            let store = reservation.status.store.as_ref();
            group.leaving.push(
                store.ok_or_else(|| {
                    Reason::ReservationPending.because(format!("Reservation {name} is on no store yet"))
                })?,
            );
            group.add_reservation(cache, reservation)?;
        }
        let of_volumes = group.volumes.iter().map(|volume| volume.data.status.node.as_str());
        // The Reservations of a forgotten store have gone elsewhere.
        let is_forgotten = group.volumes.iter().any(|it| it.data.status.phase == Phase::Lost);
        let reservations = group.reservations.iter().filter(|_| !is_forgotten);
        let mut nodes: Vec<&str> = of_volumes
            .chain(reservations.filter_map(|it| it.status.node.as_deref()))
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        match nodes.as_slice() {
            [node] => Ok(Self { node, ..group }),
            _ => Err(Reason::WrongNode.because(format!(
                "what it would take along is on {}, and a Move leaves one node",
                nodes.join(" and ")
            ))),
        }
    }

    pub fn has_claim(&self, name: &str) -> bool {
        self.volumes.iter().any(|volume| volume.request.name().name() == name)
    }

    pub fn has_reservation(&self, name: &str) -> bool {
        self.reservations.iter().any(|it| it.meta.name.name() == name)
    }

    /// The Moves that have a target for some of it.
    pub fn moves(&self, cache: &'c Cache) -> impl Iterator<Item = &'c Move> {
        let of_volumes = self
            .volumes
            .iter()
            .flat_map(|it| cache.moves.by(By::Claim, it.request.name().as_str()));
        of_volumes.chain(
            self.reservations
                .iter()
                .flat_map(|it| cache.moves.by(By::Reservation, it.meta.name.as_str())),
        )
    }

    /// Adds a claim's pods, and nothing that they are tied to.
    pub fn add_users(&mut self, cache: &'c Cache, claim: &Name) {
        for pod in cache.pods.by(By::Claim, claim.as_str()) {
            let is_known = self.pods.iter().any(|known| known.meta.name == pod.meta.name);
            if pod.phase != PodPhase::Finished && !pod.is_reader() && !is_known {
                self.pods.push(pod);
            }
        }
        self.absent_pods.extend(workloads::absent_users(cache, claim));
    }

    fn add_volume(&mut self, cache: &'c Cache, volume: Volume<'c>) -> Result<(), ReadyCondition> {
        let (name, data) = (volume.request.name(), volume.data);
        if self.has_claim(name.name()) {
            return Ok(());
        }
        if self.volumes.len() == MOST_VOLUMES {
            return Err(
                Reason::InvalidSpec.because(format!("more than {MOST_VOLUMES} volumes would have to go together"))
            );
        }
        self.volumes.push(volume);
        if let Some(reservation) =
            ledger::drawn_from(cache, data).and_then(|it| cache.reservations.get(name.sibling(it)))
        {
            self.add_reservation(cache, reservation)?;
        }
        for pod in workloads::absent_users(cache, name) {
            if self.absent_pods.iter().all(|known| known.meta.name != pod.meta.name) {
                let claims: Vec<Name> = pod.claims.iter().map(|claim| name.sibling(claim)).collect();
                self.absent_pods.push(pod);
                claims.iter().try_for_each(|claim| self.add_claim(cache, claim))?;
            }
        }
        let pods = || cache.pods.by(By::Claim, name.as_str());
        // Between two pods, nothing else ties it to theirs.
        if pods().all(|pod| pod.phase == PodPhase::Finished) {
            standby::held_beside(cache, data).try_for_each(|it| self.add_reservation(cache, it))?;
        }
        pods().try_for_each(|pod| self.add_pod(cache, pod))
    }

    /// Ephemeral volumes end with their pods. Those of other drivers, and those with no data yet, have nothing to move.
    fn add_claim(&mut self, cache: &'c Cache, name: &Name) -> Result<(), ReadyCondition> {
        let Some(Ok(request)) = Request::named(cache, name) else {
            return Ok(());
        };
        if request.ephemeral || resolution::owned(cache, request.owner).next().is_none() {
            return Ok(());
        }
        self.add_volume(cache, settled(cache, name, self.takes_lost)?)
    }

    fn add_reservation(&mut self, cache: &'c Cache, reservation: &'c Reservation) -> Result<(), ReadyCondition> {
        let name = &reservation.meta.name;
        if reservation.status.store.is_none() || self.has_reservation(name.name()) {
            return Ok(());
        }
        self.reservations.push(reservation);
        for data in ledger::reserved_data_anywhere(cache, name).filter(|data| data.status.phase == Phase::Live) {
            if !data.attributes().is_snapshot() {
                self.add_claim(cache, &data.owner_name())?;
            }
        }
        membership::members(cache, reservation).try_for_each(|pod| self.add_pod(cache, pod))
    }

    fn add_pod(&mut self, cache: &'c Cache, pod: &'c Pod) -> Result<(), ReadyCondition> {
        let is_known = self.pods.iter().any(|known| known.meta.name == pod.meta.name);
        if pod.phase == PodPhase::Finished || pod.is_reader() || is_known {
            return Ok(());
        }
        self.pods.push(pod);
        let reservation = pod.reservation().and_then(|name| cache.reservations.get(name));
        if let Some(reservation) = reservation.filter(|it| membership::is_member(pod, it)) {
            self.add_reservation(cache, reservation)?;
        }
        pod.claims
            .iter()
            .try_for_each(|claim| self.add_claim(cache, &pod.meta.name.sibling(claim)))
    }
}
