//! Has a Job fill a Restore's new data from a backup. That data is incoming meanwhile, so no other pod can mount it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::api::task::Layout;
use crate::api::task::{Mount, Work};
use crate::api::{Reason, names};
use crate::cache::{Cache, Kind, Restore};
use crate::controller::backup::job::{self, Progress};
use crate::controller::replace::{Halt, Pair};
use crate::controller::volume::pvc;
use crate::domain::request;
use crate::domain::restore::backups::Source;
use crate::runtime::objects::BerthObject;
use crate::runtime::{Plan, ReadyCondition};
use crate::types::{Backend, Requester};

pub fn job_name(restore: &Restore) -> String {
    job::name(
        "restore",
        &[&restore.meta.uid, &format!("{:?}", restore.status.attempts)],
    )
}

/// When a backup says that a Restore was done. The disks that knew may have gone with their cluster.
pub fn done_at(cache: &Cache, restore: &Restore, requester: &Requester) -> Option<jiff::Timestamp> {
    let all = cache.backups.in_namespace(restore.meta.name.namespace());
    all.filter_map(|it| it.stored())
        .flat_map(|it| &it.restores)
        .find(|done| done.by == *requester)
        .map(|done| done.at)
}

/// Makes the volumes and claims that are not there. Succeeds once all are.
pub fn make_missing(cache: &Cache, restore: &Restore, plan: &mut Plan) -> Result<(), ReadyCondition> {
    let source = Source::of(cache, &restore.meta.name, &restore.spec)?;
    let mut outcome = Ok(());
    for (name, volume) in source
        .volumes
        .iter()
        .filter(|(name, _)| request::holder_of(cache, name).is_none())
    {
        outcome = Err(Reason::Provisioning.because(format!("{} is being made", name.name())));
        // A copy beside the original is not to get its class's schedules, or its standby.
        let class = volume.storage_class.as_deref().filter(|_| name.name() == volume.name);
        let class = class.filter(|it| cache.classes.get(it).is_some_and(|class| class.ours));
        let Some(class) = class.or(volume.block.then_some(names::class_of(Backend::Image))) else {
            let spec = json!({"size": volume.size, "shared": volume.shared, "backend": volume.backend});
            plan.create(Kind::BerthVolume, name, BerthObject::new(ObjectMeta::default(), spec));
            continue;
        };
        let mode = if volume.shared {
            "ReadWriteMany"
        } else {
            "ReadWriteOnce"
        };
        let mut claim = pvc::new_claim(ObjectMeta::default(), class, vec![mode.into()], volume.size);
        claim.spec.get_or_insert_default().volume_mode = volume.block.then(|| "Block".into());
        plan.create(Kind::Pvc, name, claim);
    }
    outcome
}

/// What a Restore's status says of its Job.
pub struct Fetch {
    pub is_done: bool,
    pub percent: Option<u8>,
}

impl Fetch {
    /// Succeeds once the data is whole, and no pod of the Job is left to write to it.
    pub fn run(&mut self, cache: &Cache, restore: &Restore, pairs: &[Pair], plan: &mut Plan) -> Result<(), Halt> {
        let name = job_name(restore);
        if restore.status.fetched && job::find(cache, &name).is_none() && !job::has_pods(cache, &name) {
            plan.confirm(cache, Kind::Job, &cache.own(&name));
            return Ok(());
        }
        let wait = match job::progress(cache, &name, plan) {
            _ if restore.status.fetched => Reason::Copying.because("its Job is stopping"),
            Progress::Ended(Ok(_)) => {
                self.is_done = true;
                Reason::Copying.because("its Job is stopping")
            }
            Progress::Ended(Err(why)) => return Err(Halt::Fail(format!("its backup cannot be read: {why}"))),
            Progress::Running { percent, trouble } => {
                self.percent = percent;
                job::condition(percent, trouble)
            }
            Progress::Absent => {
                start(cache, restore, pairs, plan)?;
                job::condition(None, None)
            }
        };
        Err(wait.into())
    }
}

fn start(cache: &Cache, restore: &Restore, pairs: &[Pair], plan: &mut Plan) -> Result<(), Halt> {
    let source = Source::of(cache, &restore.meta.name, &restore.spec).map_err(Halt::ChooseAgain)?;
    let stored = Box::new(source.stored.clone());
    let mut task = job::task(&restore.meta, source.target, Work::Restore { stored });
    let targets = pairs.iter().filter_map(|pair| pair.target);
    for ((_, volume), data) in source.volumes.iter().zip(targets.clone()) {
        task.mounts.push(Mount {
            name: volume.name.clone(),
            data: data.id.clone(),
            layout: Layout::of(data.attributes()),
        });
    }
    let nodes: std::collections::BTreeSet<&str> = targets.map(|data| data.status.node.as_str()).collect();
    if nodes.len() > 1 {
        let nodes = crate::types::some_of(nodes);
        return Err(Halt::Fail(format!(
            "its volumes are on {nodes}; restore those of each node by themselves"
        )));
    }
    job::start(cache, &job_name(restore), source.target, &task, plan);
    Ok(())
}
