//! Tries nodes in turn, and sums up why none will do.

use crate::api::Reason;
use crate::runtime::ReadyCondition;
use crate::types::some_of;

pub fn no_store(node: &str, class: &str) -> ReadyCondition {
    let class = if class.is_empty() {
        String::new()
    } else {
        format!(" of class {class}")
    };
    Reason::NoMatchingNode.because(format!(
        "node {node} has no store{class}; the chart's value `stores` lists them"
    ))
}

/// The first few successes; or, if there is none, one condition that sums the failures up.
pub fn few<T>(tries: impl Iterator<Item = Result<T, ReadyCondition>>, limit: usize) -> Result<Vec<T>, ReadyCondition> {
    let mut failures = Vec::new();
    let found: Vec<T> = tries
        .filter_map(|tried| tried.map_err(|condition| failures.push(condition)).ok())
        .take(limit)
        .collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let rank = |condition: &ReadyCondition| {
        (
            condition.reason != Reason::NoRoom,
            condition.reason == Reason::NoMatchingNode,
        )
    };
    failures.sort_by(|a, b| (rank(a), &a.message).cmp(&(rank(b), &b.message)));
    failures.dedup();
    Err(match failures.as_slice() {
        [] => Reason::NoMatchingNode.because(
            "no node matches its nodeSelector and affinity; check them against `kubectl get nodes --show-labels`",
        ),
        [only] => only.clone(),
        [first, ..] => first
            .reason
            .because(format!(
                "it fits on no node: {}",
                some_of(failures.iter().map(|it| format!("[{}]", it.message)))
            ))
            .with_remedy(first.remedy.clone()),
    })
}
