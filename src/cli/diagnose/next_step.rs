//! The command that ends a wait, or that shows what to change. It goes by reasons and remedies, never by messages.

use super::why;
use super::why::{Link, NO_LOAN};
use crate::api::{Reason, Remedy};
use crate::cache::Kind;
use crate::cli::cluster::connection::Connection;
use crate::cli::output;

pub struct NextStep {
    commands: Vec<String>,
    needs: Option<Right>,
}

/// What RBAC must allow for a step.
struct Right {
    verb: &'static str,
    kind: Kind,
    namespace: String,
}

/// `restorable` is a claim of the waiting object's own that has older data, and none now. `lost` has all its claims whose
/// data is lost.
pub fn suggest(root: &Link, namespace: &str, restorable: Option<&str>, lost: &[&str]) -> NextStep {
    let step = |commands: Vec<String>, verb: &'static str, kind: Kind, namespace: &str| NextStep {
        commands,
        needs: Some(Right {
            verb,
            kind,
            namespace: namespace.into(),
        }),
    };
    let here = |command: &str, verb: &'static str, kind: Kind| {
        step(vec![format!("{command} -n {namespace}")], verb, kind, namespace)
    };
    let anywhere = |command: &str, verb: &'static str, kind: Kind| step(vec![command.into()], verb, kind, "");
    let on_data = |commands: &[&str]| {
        let commands = commands.iter().map(|command| format!("berth {command} -n {namespace}"));
        step(commands.collect(), "patch", Kind::StoredVolume, "")
    };
    let (object, kind) = (&root.object, root.kind);
    let (_, name) = object.split_once('/').unwrap_or_default();
    if kind == Kind::Store {
        return anywhere(&format!("kubectl describe {object}"), "get", kind);
    }
    if root.is_being_deleted {
        return on_data(&[&format!("restore {name}")]);
    }
    match (&root.remedy, restorable) {
        // What takes the room may be the only copy of this very claim.
        (Some(Remedy::PurgeReleased), Some(claim)) => return on_data(&[&format!("restore {claim}")]),
        (Some(Remedy::PurgeReleased), None) => return on_data(&["volumes --released", "purge ID"]),
        (Some(Remedy::UncordonNode(node)), _) => {
            return anywhere(&format!("kubectl uncordon {node}"), "patch", Kind::Node);
        }
        (Some(Remedy::UncordonStore(store)), _) => {
            return anywhere(&format!("berth uncordon {store}"), "patch", Kind::Store);
        }
        (Some(Remedy::RaiseQuota(quota)), _) => {
            return here(&format!("kubectl edit resourcequota {quota}"), "patch", Kind::Quota);
        }
        (Some(Remedy::GrowReservation(reservation)), _) => {
            return here(&format!("kubectl edit rsv {reservation}"), "patch", Kind::Reservation);
        }
        (Some(Remedy::StopPod(pod)), _) => return here(&format!("kubectl delete pod {pod}"), "delete", Kind::Pod),
        (None, _) => {}
    }
    let doctor = || anywhere("berth doctor", "list", Kind::Store);
    let status = || anywhere("berth status", "list", Kind::Store);
    let describe = || here(&format!("kubectl describe {object}"), "get", kind);
    let delete = || here(&format!("kubectl delete {object}"), "delete", kind);
    let Some(reason) = Reason::parse(&root.reason) else {
        // Kubernetes gives these, or `berth why` itself.
        return match root.reason.as_str() {
            "Unseen" | "SchedulingGated" => doctor(),
            "Unschedulable" => status(),
            why::CLAIM_REFUSED => here("kubectl describe resourcequotas", "list", Kind::Quota),
            NO_LOAN => anywhere("berth usage -A", "list", Kind::Store),
            _ => describe(),
        };
    };
    match (reason, restorable) {
        (Reason::ClaimMissing, Some(claim)) => on_data(&[&format!("restore {claim}")]),
        // A namespace's own users are not shown an earlier namespace's data.
        (Reason::RestoreAvailable, _) => anywhere(&format!("berth restore -n {namespace}"), "patch", Kind::Store),
        (
            Reason::AgentUnavailable
            | Reason::WaitingForAgents
            | Reason::Rejected
            | Reason::BackendUnavailable
            | Reason::NotEnforced,
            _,
        ) => doctor(),
        (Reason::NoRoom | Reason::Short, _) => status(),
        (Reason::ReservationMissing | Reason::ClaimMissing, _) => NextStep {
            commands: vec![format!("kubectl apply -f FILE -n {namespace}")],
            needs: None,
        },
        // Its spec cannot change.
        (Reason::InvalidSpec | Reason::CopyFailed, _) if kind == Kind::Snapshot => delete(),
        (Reason::InvalidSpec | Reason::RestoreFailed, _) if kind == Kind::Restore => delete(),
        (Reason::MoveFailed, _) => delete(),
        (Reason::TargetUnavailable, _) => anywhere("kubectl get backuptargets", "list", Kind::BackupTarget),
        (Reason::BackupFailed, _) => here("berth backups -o wide", "list", Kind::Backup),
        (Reason::DisruptionBudget, _) => here("kubectl get poddisruptionbudgets", "list", Kind::Pod),
        (Reason::Interrupted, _) => doctor(),
        (Reason::Reclaiming, _) => here("kubectl get pods --watch", "list", Kind::Pod),
        (Reason::ClaimTaken, _) => here(&format!("kubectl describe pvc/{name}"), "get", Kind::Pvc),
        (Reason::Lost, _) if kind == Kind::Snapshot => delete(),
        (Reason::Lost, Some(claim)) => on_data(&[&format!("restore {claim}")]),
        (Reason::Lost, None) => {
            let names = if lost.is_empty() { name.into() } else { lost.join(" ") };
            here(&format!("berth restore {names} --empty"), "create", Kind::Restore)
        }
        (Reason::NoMatchingNode | Reason::NodeUnavailable | Reason::WrongNode, _) => {
            anywhere("kubectl get nodes --show-labels", "list", Kind::Node)
        }
        (
            Reason::StoreUnavailable
            | Reason::StoreFull
            | Reason::StoreReadOnly
            | Reason::DiskError
            | Reason::RecordDamaged,
            _,
        ) => anywhere("kubectl get stores -o wide", "list", Kind::Store),
        (
            Reason::Ambiguous
            | Reason::RestoreFailed
            | Reason::InvalidSpec
            | Reason::OverSize
            | Reason::VolumeFull
            | Reason::DoesNotFit,
            _,
        ) => here(&format!("kubectl edit {object}"), "patch", kind),
        _ => describe(),
    }
}

impl NextStep {
    /// For scripts: the same for every user, however the program was called.
    pub fn plain(&self) -> String {
        self.commands.join("; ")
    }

    /// For a person: spelled as they called the program, and for the cluster that they named.
    pub async fn hint(&self, connection: &Connection) -> String {
        let (given, mut is_allowed) = (&connection.options.cluster, true);
        if let Some(right) = &self.needs {
            is_allowed = connection.may(right.verb, right.kind, &right.namespace).await
                || right.kind == Kind::StoredVolume
                    && connection
                        .may("patch", Kind::ReleasedVolume, &connection.namespace)
                        .await;
        }
        let flags = |user_flag: &str| {
            let user = if is_allowed {
                given.impersonation(user_flag)
            } else {
                String::new()
            };
            given.repeated() + user.as_str()
        };
        let spell = |command: &String| match command.strip_prefix("berth ") {
            Some(rest) => format!("{} {rest}{}", output::program(), flags("--as-user")),
            None => format!("{command}{}", flags("--as")),
        };
        let commands = self.commands.iter().map(spell).collect::<Vec<_>>().join("; ");
        if is_allowed {
            format!("Next: {commands}")
        } else {
            format!("Next: ask an admin to run {commands}")
        }
    }
}
