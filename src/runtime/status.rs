//! The one place that turns a verdict into conditions, annotations and Events.

use super::{Plan, Write, difference};
use crate::api::{Condition, Reason, names};
use crate::cache::{Cache, Kind, Meta, Name};
use crate::types::{Delay, digest};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

/// How long a wait or a passing state may go untold. Most are over sooner, and telling them would cost writes on
/// the fast path.
pub const STATUS_DEBOUNCE: Delay = Delay::Seconds(2);

/// How long a message may be out of date while its reason stays. The amounts in it can change many times a second.
pub const MESSAGE_DEBOUNCE: Delay = Delay::Seconds(5);

/// How things stand with an object, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadyCondition {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl ToString) -> ReadyCondition {
        ReadyCondition { reason: self, message: message.to_string() }
    }
}

impl ReadyCondition {
    /// A write that the API server refuses explains more than any wait that follows from it.
    pub fn or_rejection(self, cache: &Cache, meta: &Meta) -> Self {
        match cache.assumed.rejections.get(&meta.key()) {
            Some(rejection) => Reason::Rejected.because(&rejection.message),
            None => self,
        }
    }
}

fn has_event(reason: Reason) -> bool {
    match reason {
        Reason::Idle => true,
        // The controller sends this one itself, when the write is refused.
        Reason::Rejected => false,
        _ => !reason.is_ready() && !reason.is_brief(),
    }
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn conditions(
    old: &[Condition],
    condition: &ReadyCondition,
    warning: Option<&ReadyCondition>,
    now: Timestamp,
) -> Vec<Condition> {
    let of_type = |kind: &str, holds: bool, condition: &ReadyCondition| {
        let status = if holds { "True" } else { "False" };
        let same = old.iter().find(|old| old.r#type == kind && old.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: condition.reason.as_str().into(),
            message: condition.message.clone(),
            last_transition_time: same.map_or(whole_seconds(now), |same| same.last_transition_time),
        }
    };
    let mut all = vec![of_type("Ready", condition.reason.is_ready(), condition)];
    all.extend(condition.reason.is_stalled().then(|| of_type("Stalled", true, condition)));
    all.extend(warning.map(|warning| of_type(warning.reason.as_str(), true, warning)));
    all
}

/// Whether two sets of conditions differ in nothing but their messages.
pub fn is_rewording(old: &[Condition], new: &[Condition]) -> bool {
    let same = |(old, new): (&Condition, &Condition)| *old == Condition { message: old.message.clone(), ..new.clone() };
    old.len() == new.len() && old.iter().zip(new).all(same)
}

impl Plan {
    /// Whether a write should wait. Most that only inform are out of date within moments, and none waits for longer
    /// than `delay`.
    pub fn debounce(&mut self, delay: Delay) -> bool {
        let waits = !self.due(delay.after(self.debounced_since));
        self.debounced |= waits;
        waits
    }

    pub fn set_status<S: Serialize + PartialEq>(&mut self, meta: &Meta, old: &S, new: &S) {
        if old != new {
            self.reports.push(Write::patch_status(meta, difference(&json!(old), &json!(new))));
        }
    }

    /// Adds an Event for each reason that is news. It follows the write that records the reason, so it is sent once.
    pub fn announce(&mut self, meta: &Meta, old: &[Condition], conditions: [Option<&ReadyCondition>; 2]) {
        for condition in conditions.into_iter().flatten() {
            let known = old.iter().any(|of_type| of_type.reason == condition.reason.as_str());
            if !known && has_event(condition.reason) {
                self.event(meta, condition.reason.as_str(), &condition.message, !condition.reason.is_ready());
            }
        }
    }

    /// Records why a pod or claim waits. Their status is not Berth's to write, so it goes in an annotation.
    pub fn tell_wait(&mut self, meta: &Meta, condition: Option<&ReadyCondition>) {
        let condition = condition.filter(|condition| !condition.reason.is_ready());
        let text = condition.map(|condition| format!("{}: {}", condition.reason.as_str(), condition.message));
        let old = meta.annotation(names::WAITING);
        if old == text.as_deref() || (text.is_some() && !self.due(STATUS_DEBOUNCE.after(meta.created))) {
            return;
        }
        let old_reason = meta.waiting().map(|(reason, _)| reason);
        let new_reason = condition.filter(|condition| Some(condition.reason.as_str()) != old_reason);
        let delay = if new_reason.is_some() { STATUS_DEBOUNCE } else { MESSAGE_DEBOUNCE };
        if old.is_some() && text.is_some() && self.debounce(delay) {
            return;
        }
        self.reports.push(Write::patch(meta, json!({"metadata": {"annotations": {names::WAITING: text}}})));
        if let Some(condition) = new_reason.filter(|condition| has_event(condition.reason)) {
            self.event(meta, condition.reason.as_str(), &condition.message, true);
        }
    }

    pub fn event(&mut self, meta: &Meta, reason: &str, message: &str, warning: bool) {
        self.reports.push(self.new_event(meta, reason, message, warning));
    }

    pub fn new_event(&self, meta: &Meta, reason: &str, message: &str, warning: bool) -> Write {
        let namespace = Some(meta.name.namespace()).filter(|namespace| !namespace.is_empty());
        let name = format!("berth.{}", digest(&[&meta.uid, reason, &self.now.to_string()], 24));
        let time = whole_seconds(self.now);
        let event = json!({
            "involvedObject": {
                "apiVersion": meta.kind.api_version(), "kind": meta.kind.name(), "uid": meta.uid,
                "namespace": namespace, "name": meta.name.name(),
            },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason, "message": message, "source": {"component": "berth"},
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        Write::create(Kind::Event, &Name::new(namespace.unwrap_or("default"), &name), event)
    }
}
