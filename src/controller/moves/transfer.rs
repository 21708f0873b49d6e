//! Orders a Move's copies from the agents, and follows them.

use super::leftovers;
use super::reconcile::{Halt, MoveReconciler, Pair};
use crate::api::{
    Arrival, Departure, DepartureStage, Fault, Phase, Reason, StoredVolumeSpec, StoredVolumeStatus, TransferProgress,
};
use crate::cache::StoredVolume;
use crate::controller::volume::provision;
use crate::domain::class_quota::{self, Demand};
use crate::domain::moves::target::backend_on;
use crate::domain::request::DEFAULT_KEEP_FOR;
use crate::domain::{lifecycle, quota, room, store};
use crate::runtime::ReadyCondition;
use crate::types::{Backend, Bytes, StoreId, VolumeAttributes};
use std::collections::BTreeMap;

/// The size in the source's record, which a copy must have too.
fn size_on_disk(source: &StoredVolume) -> Bytes {
    source
        .status
        .disk
        .as_ref()
        .map_or(source.attributes().size, |disk| disk.size)
}

impl MoveReconciler<'_, '_> {
    pub fn order_copies(&mut self, max_rate: Option<Bytes>) -> Result<(), Halt> {
        for source in self.pairs.iter().filter_map(|pair| pair.source) {
            let is_ordered = |it: &Departure| {
                it.by == self.object.meta.name.name() && self.pairs.iter().any(|pair| pair.moved.to == it.to)
            };
            if !source.status.departure.as_deref().is_some_and(is_ordered) {
                leftovers::can_leave(self.cache, source)?;
            }
        }
        self.make_room()?;
        for pair in self.pairs.clone() {
            let Some(source) = pair.source else { continue };
            let home = self.cache.stores.get(source.attributes().store.as_str());
            let departure = Departure {
                to: pair.moved.to.clone(),
                node: self.status.node.clone().unwrap_or_default(),
                by: self.object.meta.name.name().into(),
                stage: DepartureStage::Copying,
                max_rate,
                // Clones keep the blocks that pods overwrite, which can come to the volume's whole size.
                may_clone: home.is_some_and(|home| room::fit_free(self.cache, home, source.charge()).is_ok()),
            };
            self.plan
                .edit(source, |_, status| status.departure = Some(Box::new(departure)));
        }
        Ok(())
    }

    /// Gives each copy an object, as large as its source has come to be. It belongs to nobody until the cutover's end.
    pub fn make_room(&mut self) -> Result<(), Halt> {
        let mut more: BTreeMap<&StoreId, Bytes> = BTreeMap::new();
        let mut demands: Vec<Demand> = Vec::new();
        let unfinished: Vec<Pair> = self.pairs.iter().copied().filter(|pair| !pair.is_whole()).collect();
        for Pair { moved, source, copy } in &unfinished {
            let (needs, has) = (
                source.map_or(Bytes::ZERO, |it| it.charge()),
                copy.map_or(Bytes::ZERO, |it| it.charge()),
            );
            if needs > has {
                *more.entry(&moved.store).or_default() += needs.saturating_sub(has);
                if let Some((source, store)) = source.zip(self.cache.stores.get(moved.store.as_str())) {
                    let backend = if source.attributes().automatic_backend {
                        source.attributes().requested_backend()
                    } else {
                        backend_on(source, store)
                    };
                    demands.push(Demand::to_add(store, backend, needs.saturating_sub(has)));
                }
            }
        }
        for (id, more) in &more {
            match room::fit_free(self.cache, store::present(self.cache, id)?, *more) {
                Err(why) if unfinished.iter().all(|pair| pair.copy.is_none()) => return Err(Halt::ChooseAgain(why)),
                other => other.map_err(|why| why.after("its data has grown, and"))?,
            };
            self.plan.allocate(&self.object.meta, Some(id));
        }
        quota::admit_storage(self.cache, self.object.meta.name.namespace(), more.into_values().sum())
            .and_then(|()| class_quota::admit(self.cache, self.object.meta.name.namespace(), &demands))
            .map_err(|why| why.after("its data is kept beside the copy, and"))?;
        for pair in unfinished {
            let Some(source) = pair.source else { continue };
            let arrival = Arrival {
                from: source.id.clone(),
                by: self.object.meta.name.name().into(),
                room: source.charge().saturating_sub(size_on_disk(source)),
            };
            let backend = match self.cache.stores.get(pair.moved.store.as_str()) {
                Some(target) => backend_on(source, target),
                None => continue,
            };
            match pair.copy {
                None => self.create_copy(pair, source, backend, arrival),
                Some(copy) => {
                    self.plan.edit(copy, |spec, status| {
                        spec.attributes.size = size_on_disk(source);
                        spec.attributes.backend = backend;
                        status.arrival = Some(Box::new(arrival));
                    });
                }
            }
        }
        Ok(())
    }

    fn create_copy(&mut self, pair: Pair, source: &StoredVolume, backend: Backend, arrival: Arrival) {
        let mut attributes = VolumeAttributes {
            store: pair.moved.store.clone(),
            size: size_on_disk(source),
            backend,
            lineage: Some(source.lineage().clone()),
            keep_for: DEFAULT_KEEP_FOR,
            retain: false,
            released_at: Some(self.plan.now),
            ..source.attributes().clone()
        };
        lifecycle::disown(&mut attributes);
        let status = StoredVolumeStatus {
            arrival: Some(Box::new(arrival)),
            ..StoredVolumeStatus::new(Phase::Released, self.status.node.as_deref().unwrap_or(""))
        };
        self.plan
            .create_stored_volume(&pair.moved.to, &StoredVolumeSpec::new(attributes), &status);
    }

    /// The first trouble of a source or a copy that keeps the data from flowing.
    pub fn check_transfers(&self) -> Result<(), Halt> {
        for Pair { moved, source, copy } in &self.pairs {
            let problem = copy.and_then(|copy| copy.status.problem.as_ref());
            if let Some(problem) = problem.filter(|problem| problem.fault == Fault::CopyFailed) {
                return Err(Halt::Fail(format!(
                    "{} cannot be copied: {}",
                    moved.name, problem.message
                )));
            }
            let about = |why: ReadyCondition| why.after(format!("{}:", moved.name));
            for data in [source, copy].into_iter().flatten() {
                store::present(self.cache, &data.attributes().store)
                    .and_then(store::answers)
                    .map_err(about)?;
            }
            match (problem, copy) {
                (Some(problem), _) if problem.fault == Fault::Copying && problem.transfer.is_none() => {
                    return Err(about(Reason::Interrupted.because(&problem.message)).into());
                }
                (Some(problem), Some(copy)) if problem.fault != Fault::Copying => {
                    provision::health(self.cache, copy).map_err(about)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Notes the progress. Succeeds once another pass would shorten the last one but little.
    pub fn await_catching_up(&mut self) -> Result<(), Halt> {
        self.status.rate = None;
        self.check_transfers()?;
        let told = |pair: &Pair| pair.copy?.status.problem.as_ref()?.transfer.clone();
        let all: Vec<TransferProgress> = self.pairs.iter().map(|pair| told(pair).unwrap_or_default()).collect();
        let sum = |part: fn(&TransferProgress) -> Bytes| all.iter().map(part).sum::<Bytes>();
        let (copied, left, rate) = (sum(|it| it.copied), sum(|it| it.left), sum(|it| it.rate));
        (self.status.copied, self.status.left) = (Some(copied), Some(left));
        if all.iter().all(|it| it.is_caught_up) {
            return Ok(());
        }
        self.status.rate = Some(rate).filter(|rate| *rate > Bytes::ZERO);
        Err(Reason::Copying
            .because(match copied + left {
                Bytes::ZERO => "its copy begins".into(),
                total => format!("{copied} of {total} copied"),
            })
            .into())
    }
}
