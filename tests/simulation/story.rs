//! The account of a history that has failed: each step, and how it left the data and the requests.

use crate::cluster::Cluster;
use crate::history::Action;
use berth::cache::StoredVolume;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Story {
    pub text: String,
    known: BTreeMap<String, String>,
}

fn describe(data: &StoredVolume) -> String {
    let (attributes, status) = (data.attributes(), &data.status);
    let role = serde_json::json!(attributes.role);
    let outgoing = status
        .outgoing
        .as_ref()
        .map(|it| format!(" {:?} for {}", it.stage, it.to));
    let extras = [
        outgoing,
        data.fence().map(|id| format!(" fence {id}")),
        status.fault().map(|fault| format!(" {fault:?}")),
        status.disk.is_none().then(|| " unmade".into()),
    ];
    format!(
        "{} on {} {:?} g{} keep {} {role}{}",
        data.owner_name(),
        status.node,
        status.phase,
        attributes.generation,
        attributes.keep_for,
        extras.into_iter().flatten().collect::<String>()
    )
}

impl Story {
    pub fn note(&mut self, action: Action, cluster: &Cluster) {
        if matches!(action, Action::User(_) | Action::Mishap(_) | Action::Wait(20..)) {
            self.text += &format!("  {action:?}\n");
        }
        let truth = &cluster.server.truth;
        let data = truth.stored_volumes.all().map(|it| (it.id.to_string(), describe(it)));
        let moves = truth.moves.all().map(|it| (&it.meta, &it.status.progress));
        let requests = moves.chain(truth.restores.all().map(|it| (&it.meta, &it.status.progress)));
        let requests = requests.map(|(meta, status)| (meta.name.to_string(), status.message().to_owned()));
        let mounts = cluster.machines.iter().flat_map(|machine| &machine.mounts);
        let mounts = mounts.map(|mount| (format!("{} has {}", mount.pod, mount.id), "mounted".to_owned()));
        let pods = truth.pods.all().filter(|pod| !pod.claims.is_empty());
        let pods = pods.map(|pod| (pod.meta.name.to_string(), format!("{:?} on {:?}", pod.phase, pod.node)));
        let now: BTreeMap<String, String> = data.chain(requests).chain(mounts).chain(pods).collect();
        for name in self.known.keys().filter(|name| !now.contains_key(*name)) {
            self.text += &format!("      {name}: gone\n");
        }
        for (name, state) in now.iter().filter(|(name, state)| self.known.get(*name) != Some(state)) {
            self.text += &format!("      {name}: {state}\n");
        }
        self.known = now;
    }
}
