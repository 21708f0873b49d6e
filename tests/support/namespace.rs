//! What a test does in a namespace. An object is named as for kubectl, such as `bpv/data`; it may be cluster-scoped.

use super::api;
use super::json::{condition, is_ready, items, text, uid_of};
use super::objects::{Manifest, object};
use super::run::{Run, berth, kubectl};
use super::wait::{Check, eventually, require, throughout};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn create(&self) {
        self.apply([object("v1", "Namespace", &self.name)]);
        // Pods are refused until it exists.
        self.until("serviceaccount/default", "exists", |_| true);
    }

    /// Deletes the namespace with all that is in it, and makes another of the same name.
    pub fn recreate(&self) {
        self.kubectl("delete statefulsets,pods --all").ok();
        self.delete(&format!("namespace/{}", self.name));
        self.create();
    }

    /// Returns a way to run commands as a user with `edit` in the namespace.
    pub fn editor(&self) -> impl Fn(&str) -> Run + use<> {
        self.kubectl(&format!(
            "create rolebinding edit --clusterrole edit --user {}",
            self.name
        ))
        .ok();
        eventually("the role is in force", || {
            self.kubectl("get releasedvolumes --as").arg(&self.name).attempt()
        });
        let name = self.name.clone();
        move |words: &str| berth(&format!("--as {name} -n {name} {words}"))
    }

    pub fn kubectl(&self, words: &str) -> Run {
        kubectl("-n").arg(&self.name).words(words)
    }

    pub fn berth(&self, words: &str) -> Run {
        berth(words).arg("-n").arg(&self.name)
    }

    /// Runs a kubectl command that reads manifests.
    pub fn send(&self, words: &str, objects: impl IntoIterator<Item = Value>) -> Run {
        let objects: Vec<Value> = objects.into_iter().collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.kubectl(words).words("-f -").input(&list.to_string())
    }

    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        self.send("apply", objects).ok();
    }

    pub fn patching(&self, object: &str, patch: Value) -> Run {
        self.kubectl("patch --type merge")
            .words(object)
            .arg("-p")
            .arg(patch.to_string())
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.patching(object, patch).ok();
    }

    /// Returns when the objects are gone.
    #[track_caller]
    pub fn delete(&self, objects: &str) {
        self.kubectl("delete --timeout=90s").words(objects).ok();
    }

    #[track_caller]
    pub fn start_deleting(&self, objects: &str) {
        self.kubectl("delete --wait=false").words(objects).ok();
    }

    /// Posts to a subresource of a pod, such as `eviction`.
    pub fn post(&self, pod: &str, subresource: &str, body: &Value) -> Run {
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/{subresource}", self.name);
        kubectl("create -f - --raw").arg(path).input(&body.to_string())
    }

    /// Binds a pod as a scheduler would.
    pub fn bind(&self, pod: &str, node: &str) -> Run {
        self.post(
            pod,
            "binding",
            &object("v1", "Binding", pod).with(json!({"target": {"kind": "Node", "name": node}})),
        )
    }

    pub fn find(&self, object: &str) -> Check<Value> {
        if let Some(answer) = api::get(&self.name, object) {
            return answer;
        }
        let output = self.kubectl("get -o json").words(object).attempt()?;
        serde_json::from_str(&output).map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        self.find(object).unwrap()
    }

    /// Takes a kind, and perhaps a selector: `pods -l app=web`.
    #[track_caller]
    pub fn list(&self, query: &str) -> Vec<Value> {
        items(&self.get(query)["items"]).to_vec()
    }

    pub fn check(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Check<Value> {
        let found = self.find(object)?;
        if holds(&found) {
            Ok(found)
        } else {
            Err(serde_yaml::to_string(&found).unwrap())
        }
    }

    #[track_caller]
    pub fn until(&self, object: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{object} {what}"), || self.check(object, &holds))
    }

    /// Waits until a field, given as a JSON pointer, has a value.
    #[track_caller]
    pub fn has(&self, object: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value: Value = value.into();
        self.until(object, &format!("has {value} at {pointer}"), |it| {
            it.pointer(pointer) == Some(&value)
        })
    }

    #[track_caller]
    pub fn stays(&self, seconds: u64, object: &str, what: &str, holds: impl Fn(&Value) -> bool) {
        throughout(seconds, &format!("{object} {what}"), || {
            self.check(object, &holds).map(drop)
        });
    }

    #[track_caller]
    pub fn stays_pending(&self, pod: &str) {
        self.stays(3, &format!("pod/{pod}"), "is Pending", |it| {
            it["status"]["phase"] == "Pending"
        });
    }

    #[track_caller]
    pub fn ready(&self, object: &str) -> Value {
        self.until(object, "is Ready", is_ready)
    }

    #[track_caller]
    pub fn running(&self, pod: &str) -> Value {
        self.ready(&format!("pod/{pod}"))
    }

    /// Waits until a query finds exactly this many objects, all Ready.
    #[track_caller]
    pub fn all_ready(&self, query: &str, count: usize) -> Vec<Value> {
        let complete =
            |list: &Value| items(&list["items"]).len() == count && items(&list["items"]).iter().all(is_ready);
        items(&self.until(query, &format!("finds {count}, all Ready"), complete)["items"]).to_vec()
    }

    /// Waits for the next pod of the same name.
    #[track_caller]
    pub fn successor(&self, old: &Value) -> Value {
        let pod = format!("pod/{}", text(&old["metadata"]["name"]));
        self.until(&pod, "runs anew", |new| is_ready(new) && uid_of(new) != uid_of(old))
    }

    /// The pod is the same one, and its container was never restarted.
    #[track_caller]
    pub fn assert_undisturbed(&self, old: &Value) {
        let new = self.get(&format!("pod/{}", text(&old["metadata"]["name"])));
        let container = |pod: &Value| text(&pod["status"]["containerStatuses"][0]["containerID"]);
        assert!(
            is_ready(&new) && container(&new) == container(old),
            "the pod was disturbed: {new:#}"
        );
    }

    /// Waits until the Ready condition gives a reason, with a message that says something.
    #[track_caller]
    pub fn reason(&self, object: &str, reason: &str, says: &str) -> Value {
        self.until(object, &format!("gives the reason {reason} and says {says:?}"), |it| {
            let ready = condition(it, "Ready");
            ready["reason"] == reason && text(&ready["message"]).contains(says)
        })
    }

    /// Waits until a volume has one of the conditions that stand beside Ready.
    #[track_caller]
    pub fn raises(&self, object: &str, kind: &str, says: &str) -> Value {
        self.until(object, &format!("raises {kind} and says {says:?}"), |it| {
            let raised = condition(it, kind);
            raised["status"] == "True" && text(&raised["message"]).contains(says)
        })
    }

    /// Waits until a volume is Ready at a size, with no other condition.
    #[track_caller]
    pub fn well(&self, object: &str, size: &str) -> Value {
        self.until(object, &format!("is well at {size}"), |it| {
            is_ready(it) && it["status"]["size"] == size && items(&it["status"]["conditions"]).len() == 1
        })
    }

    /// The same for a pod or a claim, whose reason is in an annotation.
    #[track_caller]
    pub fn waits(&self, object: &str, reason: &str, says: &str) -> Value {
        self.until(object, &format!("waits with {reason} and says {says:?}"), |it| {
            let note = text(&it["metadata"]["annotations"]["berth.dev/waiting"]);
            note.starts_with(reason) && note.contains(says)
        })
    }

    #[track_caller]
    pub fn unschedulable(&self, pod: &str) -> Value {
        let turned_down = |it: &Value| condition(it, "PodScheduled")["reason"] == "Unschedulable";
        self.until(&format!("pod/{pod}"), "is unschedulable", turned_down)
    }

    #[track_caller]
    pub fn event(&self, name: &str, reason: &str, says: &str) {
        self.event_with(&format!("involvedObject.name={name},reason={reason}"), says);
    }

    #[track_caller]
    pub fn warning(&self, name: &str, reason: &str, says: &str) {
        self.event_with(
            &format!("involvedObject.name={name},reason={reason},type=Warning"),
            says,
        );
    }

    #[track_caller]
    fn event_with(&self, fields: &str, says: &str) {
        let query = format!("events --field-selector {fields}");
        let told = |list: &Value| {
            items(&list["items"])
                .iter()
                .any(|event| text(&event["message"]).contains(says))
        };
        self.until(&query, &format!("finds one that says {says:?}"), told);
    }

    #[track_caller]
    pub fn gone(&self, objects: &str) {
        eventually(&format!("{objects} is gone"), || {
            match api::get(&self.name, objects) {
                Some(Ok(found)) => return require(found["items"] == json!([]), found),
                Some(Err(_)) => return Ok(()),
                None => {}
            }
            let left = self.kubectl("get --ignore-not-found").words(objects).attempt()?;
            require(left.trim().is_empty(), &left)
        });
    }

    #[track_caller]
    pub fn phase(&self, volume_id: &str, phase: &str) -> Value {
        self.has(&format!("storedvolume/{volume_id}"), "/status/phase", phase)
    }

    /// The volumeID behind a claim.
    #[track_caller]
    pub fn claim_id(&self, claim: &str) -> String {
        let claim = self.has(&format!("pvc/{claim}"), "/status/phase", "Bound");
        text(&self.get(&format!("pv/{}", text(&claim["spec"]["volumeName"])))["spec"]["csi"]["volumeHandle"])
    }

    /// The StoredVolumes that belong, or belonged, to a namespace of this name.
    pub fn stored(&self) -> Vec<Value> {
        let mut all = self.list("storedvolumes");
        all.retain(|data| data["spec"]["owner"]["namespace"] == self.name);
        all
    }

    pub fn exec(&self, pod: &str, script: &str) -> Run {
        self.kubectl("exec").arg(pod).words("-- sh -ec").arg(script)
    }

    #[track_caller]
    pub fn sh(&self, pod: &str, script: &str) -> String {
        self.exec(pod, script).ok().trim().to_owned()
    }

    /// Waits for a pod, writes random files to its volume, and returns their checksum.
    #[track_caller]
    pub fn fill(&self, pod: &str) -> String {
        self.running(pod);
        let write = "for file in a b deep/c; do head -c 200000 /dev/urandom >$file; sync $file; done";
        self.sh(pod, &format!("mkdir -p /data/payload/deep; cd /data/payload; {write}"));
        self.checksum(pod)
    }

    /// Waits until the pod can be entered, which after a reboot its status does not tell. Missing files do not make it
    /// wait longer: a volume must never be mounted empty, even for a moment.
    #[track_caller]
    pub fn checksum(&self, pod: &str) -> String {
        let script = "find /data/payload -type f | sort | xargs -r sha256sum";
        let sums = eventually(&format!("pod {pod} can be entered"), || {
            self.exec(pod, script).attempt()
        });
        assert!(!sums.is_empty(), "pod {pod} has no files in /data/payload");
        sums
    }

    /// Writes random bytes until the volume at `dir` refuses more, and removes them. Returns how many mebibytes it took.
    #[track_caller]
    pub fn flood(&self, pod: &str, dir: &str) -> u64 {
        let script = format!(
            "cd {dir}; head -c 1048576 /dev/urandom >/tmp/chunk; n=0
             while [ $n -lt 200 ] && dd if=/tmp/chunk of=flood bs=1M seek=$n conv=notrunc 2>/tmp/said; do n=$((n+1)); done
             grep -qE 'No space left|quota exceeded' /tmp/said || n=999; rm flood; sync -f .; echo $n"
        );
        self.sh(pod, &script).parse().unwrap()
    }

    /// The mebibytes and the inodes that `df` shows for a directory. Busybox's own would take another mount of its disk.
    #[track_caller]
    pub fn df(&self, pod: &str, dir: &str) -> (u64, u64) {
        let said = self.sh(pod, &format!("stat -f -c '%b %S %c' {dir}"));
        let figures: Vec<u64> = said.split(' ').map(|figure| figure.parse().unwrap()).collect();
        ((figures[0] * figures[1]) >> 20, figures[2])
    }

    #[track_caller]
    pub fn assert_empty(&self, pod: &str) {
        self.running(pod);
        assert_eq!(self.sh(pod, "ls -A /data").replace("lost+found", ""), "");
    }

    /// Waits until a `WRITER` has got further than `count`, checks its whole log, and returns how far it is.
    #[track_caller]
    pub fn written_past(&self, pod: &str, count: usize) -> usize {
        eventually(&format!("pod {pod} has written more than {count} lines"), || {
            let log = self.exec(pod, "cat /data/log").attempt()?;
            let lines: Vec<usize> = log.lines().map(|line| line.parse().unwrap()).collect();
            assert!(
                lines.iter().copied().eq(1..=lines.len()),
                "the log of {pod} has a break:\n{log}"
            );
            assert!(
                lines.len() >= count,
                "the log of {pod} had {count} lines, and now has {}",
                lines.len()
            );
            require(lines.len() > count, lines.len()).map(|()| lines.len())
        })
    }
}
