//! The Job for a task. It runs Berth's own program in restic's image, with the target's Secret.

use serde_json::{Value, json};

use super::job;
use crate::api::names;
use crate::api::task::{Layout, Task, Work};
use crate::cache::{BackupTarget, Cache, Meta};
use crate::runtime::objects;
use crate::types::Labels;

const PROGRAM: &str = "/berth/berth";

/// Kubernetes would replace `$(NAME)` in a variable with a value from the Secret.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// The volumes and their mounts, beside those that every task has.
fn data(name: &str, task: &Task) -> (Vec<Value>, Vec<Value>) {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    let read_only = matches!(task.work, Work::BackUp { .. });
    for (at, mount) in task.mounts.iter().enumerate() {
        let (volume, claim) = (format!("data-{at}"), job::claim_name(name, at));
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}));
        let under =
            |root: &str| json!({"name": volume, "mountPath": format!("{root}/{}", mount.name), "readOnly": read_only});
        let mut files = under(Task::VOLUMES);
        if mount.layout == Layout::Directory {
            files["subPath"] = json!("data");
            mounts.push(under(Task::NOTES));
        }
        mounts.push(files);
    }
    if let Work::Rehearse { room, .. } = &task.work {
        let claim = json!({
            "storageClassName": names::STORAGE_CLASS,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": room}},
        });
        volumes.push(json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}));
        mounts.push(json!({"name": "scratch", "mountPath": Task::SCRATCH}));
    }
    (volumes, mounts)
}

fn pod(cache: &Cache, name: &str, target: &BackupTarget, task: &Task) -> Value {
    let (settings, own) = (&cache.settings, &cache.settings.backups);
    let (mut volumes, mut mounts) = data(name, task);
    let directories = [("program", "/berth"), ("tmp", "/tmp"), ("root", Task::VOLUMES)];
    volumes.extend(directories.map(|(name, _)| json!({"name": name, "emptyDir": {}})));
    mounts.extend(directories.map(|(name, path)| json!({"name": name, "mountPath": path})));
    // The variables fail with a message in the pod's status if the Secret is missing, and a volume would not.
    let secret = json!({"secretName": target.spec.secret_name, "optional": true, "defaultMode": 0o400});
    volumes.push(json!({"name": "secret", "secret": secret}));
    mounts.push(json!({"name": "secret", "mountPath": "/secret", "readOnly": true}));

    let variables = [
        (Task::VARIABLE, json!(task).to_string().replace('$', r"\u0024")),
        ("BERTH_JOB", cache.own(name).to_string()),
        ("RESTIC_REPOSITORY", literal(&target.spec.repository)),
        ("RESTIC_CACHE_DIR", "/tmp/cache".into()),
    ];
    let install = json!({
        "name": "install",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "args": ["install", PROGRAM],
        "volumeMounts": [{"name": "program", "mountPath": "/berth"}],
        "resources": own.resources,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let restic = json!({
        "name": "restic",
        "image": own.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [PROGRAM, "restic"],
        "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
        "envFrom": [{"secretRef": {"name": target.spec.secret_name}}],
        "volumeMounts": mounts,
        "resources": own.resources,
        "securityContext": {"runAsUser": 0, "allowPrivilegeEscalation": false},
    });
    let writes_backups = matches!(task.work, Work::List { .. } | Work::Prune { .. });
    let mut spec = json!({
        "restartPolicy": "OnFailure",
        // restic takes the lock of a process that is gone from its own host for stale. Each Job's pods run in turn.
        "hostname": name,
        "serviceAccountName": if writes_backups { names::CATALOG_ACCOUNT } else { names::BACKUP_ACCOUNT },
        "enableServiceLinks": false,
        "imagePullSecrets": settings.image_pull_secrets,
        "securityContext": {"seLinuxOptions": {"type": "spc_t"}, "seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [install],
        "containers": [restic],
        "volumes": volumes,
        "tolerations": [{"operator": "Exists"}],
    });
    if task.mounts.is_empty() {
        let linux = [("kubernetes.io/os", "linux")].into_iter();
        spec["nodeSelector"] = json!(linux.chain(own.node_selector.iter()).collect::<Labels>());
        spec["tolerations"] = json!(own.tolerations);
        if !settings.architectures.is_empty() {
            let runs = json!({"key": names::ARCHITECTURE, "operator": "In", "values": settings.architectures});
            let required = json!({"nodeSelectorTerms": [{"matchExpressions": [runs]}]});
            spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
        }
    }
    spec
}

/// It goes with `owner`.
pub fn job(cache: &Cache, name: &str, target: &BackupTarget, task: &Task, owner: &Meta) -> Value {
    let own = &cache.settings.backups;
    let labels = [(names::COMPONENT, names::BACKUP), (names::JOB, name)];
    let metadata = json!({
        "labels": own.pod_labels.iter().chain(labels).collect::<Labels>(),
        "annotations": own.pod_annotations,
    });
    // A listing takes no lock and writes to no volume, so it need not wait for a pod on a dead node.
    let (replacement, deadline) = match task.work {
        Work::List { .. } => ("TerminatingOrFailed", Some(3600)),
        Work::Rehearse { .. } | Work::Serve { .. } => ("Failed", Some(86_400)),
        Work::BackUp { .. } | Work::Restore { .. } | Work::Prune { .. } => ("Failed", None),
    };
    json!({
        "metadata": {"labels": {names::COMPONENT: names::BACKUP}, "ownerReferences": [objects::controlled_by(owner)]},
        "spec": {
            "podReplacementPolicy": replacement,
            "activeDeadlineSeconds": deadline,
            "template": {"metadata": metadata, "spec": pod(cache, name, target, task)},
        },
    })
}
