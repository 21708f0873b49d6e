//! One test's use of the cluster: its lock, its namespaces, the report when it fails, and the cleaning up.

use super::json::name_of;
use super::namespace::Namespace;
use super::objects::{Manifest, object};
use super::run::kubectl;
use super::turns::Turn;
use super::wait::{require, within};
use super::{cluster, release, vm};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::thread;
use std::time::Instant;

static INSTALL: Once = Once::new();

/// Stands for the test's first namespace.
pub struct Scenario {
    first: Namespace,
    namespaces: RefCell<Vec<Namespace>>,
    undo: RefCell<Vec<Box<dyn FnOnce()>>>,
    is_mended_afterwards: bool,
    began: Instant,
    _turn: Turn,
}

impl Scenario {
    /// For a test that can run beside others.
    pub fn shared(topic: &str) -> Self {
        Self::start(topic, Turn::take(false), false)
    }

    /// For a test on the virtual machine. One that is `alone` puts right what it breaks.
    pub fn emulated(topic: &str, alone: bool) -> Self {
        let turn = Turn::take(alone);
        INSTALL.call_once(vm::start);
        Self::start(topic, turn, false)
    }

    /// For a test that breaks things, or that fills a node or a store. The machines and the release are put back.
    pub fn alone(topic: &str) -> Self {
        Self::start(topic, Turn::take(true), true)
    }

    fn start(topic: &str, turn: Turn, is_mended_afterwards: bool) -> Self {
        INSTALL.call_once(|| {
            cluster::mend();
            release::reset();
        });
        let first = new_namespace(topic);
        Self {
            namespaces: RefCell::new(vec![first.clone()]),
            first,
            undo: RefCell::default(),
            is_mended_afterwards,
            began: Instant::now(),
            _turn: turn,
        }
    }

    pub fn another_namespace(&self, topic: &str) -> Namespace {
        let namespace = new_namespace(topic);
        self.namespaces.borrow_mut().push(namespace.clone());
        namespace
    }

    /// Runs when the test ends, however it ends, once the machines are up again. The last one added runs first.
    pub fn afterwards(&self, undo: impl FnOnce() + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// Applies an object that no namespace would take with it.
    pub fn apply_global(&self, object: Value) {
        let manifest = object.to_string();
        self.afterwards(move || {
            kubectl("delete --ignore-not-found --wait=false -f -")
                .input(&manifest)
                .ok();
        });
        self.apply([object]);
    }

    /// Has a ValidatingAdmissionPolicy of the namespace's name refuse all that matches. It takes a moment to be in force.
    pub fn deny(&self, constraints: Value, message: &str) {
        let policy = |kind: &str, spec: Value| object("admissionregistration.k8s.io/v1", kind, &self.name).spec(spec);
        let rules =
            json!({"matchConstraints": constraints, "validations": [{"expression": "false", "message": message}]});
        self.apply_global(policy("ValidatingAdmissionPolicy", rules));
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        self.apply_global(policy("ValidatingAdmissionPolicyBinding", binding));
    }

    /// Gives a node some of an extended resource that is this test's own, so that the test can fill the node without
    /// being in any other's way. Returns the resource's name.
    pub fn widgets(&self, node: &str, count: u32) -> String {
        let resource = format!("berth.test/{}", self.name);
        let set = |amount: Value| {
            let patch = json!({"status": {"capacity": {&resource: amount}, "allocatable": {&resource: amount}}});
            self.patching(&format!("node/{node} --subresource status"), patch)
        };
        let remove = set(Value::Null);
        self.afterwards(move || {
            remove.ok();
        });
        set(json!(count.to_string())).ok();
        resource
    }

    fn report(&self) {
        let show = |words: &str| {
            eprintln!(
                "--- {words}\n{}",
                kubectl("--request-timeout=5s").words(words).printed()
            )
        };
        for namespace in self.namespaces.borrow().iter() {
            show(&format!(
                "get pods,pvc,bpv,bsnap,backups,rsv,moves,restores -o wide -n {}",
                namespace.name
            ));
            show(&format!(
                "get events --sort-by=.metadata.creationTimestamp -n {}",
                namespace.name
            ));
        }
        show("get nodes,stores,storedvolumes,backuptargets -o wide");
        show("get pods -o wide -n berth-system");
        for component in ["controller", "agent", "backup"] {
            show(&format!(
                "logs -n berth-system -l app.kubernetes.io/component={component} --prefix --tail=40"
            ));
        }
    }
}

fn new_namespace(topic: &str) -> Namespace {
    let namespace = Namespace {
        name: format!("e2e-{topic}-{:05x}", fastrand::u32(..1 << 20)),
    };
    namespace.create();
    namespace
}

/// Leaves no room held and no data, so that every test also shows that deleting leaks nothing.
pub fn remove(namespace: &Namespace) {
    let name = &namespace.name;
    namespace.start_deleting("cronjobs,jobs,deployments,replicasets,statefulsets --all");
    // A namespace that is being deleted lets no controller make its pods again.
    namespace.start_deleting(&format!("namespace/{name} --ignore-not-found"));
    kubectl("delete --raw")
        .arg(format!("/api/v1/namespaces/{name}/pods"))
        .ok();
    namespace.start_deleting("moves,restores,backups,bpv,bsnap,rsv,pvc --all");
    namespace.gone("pods,moves,restores,bpv,bsnap,rsv,pvc");
    within(60, &format!("nothing is left of {name}"), || {
        let (stored, holders) = (namespace.stored(), release::holders(namespace));
        if stored.iter().any(|data| data["status"]["phase"] != "Erasing") {
            namespace.berth("purge --yes").attempt()?;
        }
        let left: Vec<String> = stored.iter().chain(&holders).map(name_of).collect();
        require(left.is_empty(), left.join(" "))
    });
}

/// A step of the cleaning up that fails must neither skip the others nor abort a test that is already failing.
fn succeeds(step: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(step)).is_ok()
}

impl Deref for Scenario {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.first
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let (failed, alone) = (thread::panicking(), self.is_mended_afterwards);
        let mut clean = !failed || succeeds(|| self.report());
        if alone {
            clean &= succeeds(cluster::mend);
        }
        for undo in self.undo.take().into_iter().rev() {
            clean &= succeeds(undo);
        }
        if alone {
            clean &= succeeds(release::reset);
        }
        for namespace in self.namespaces.borrow().iter() {
            clean &= succeeds(|| remove(namespace));
        }
        let (name, seconds) = (&self.name, self.began.elapsed().as_secs());
        println!("{name} had the cluster for {seconds} s");
        if !failed && !clean {
            self.report();
            panic!("the test passed, but cleaning up after it failed");
        }
    }
}
