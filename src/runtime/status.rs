//! The one place that turns a `ReadyCondition` into conditions, annotations and Events.

use super::{Plan, Write, difference, objects};
use crate::api::{Condition, EventReason, Reason, Remedy, names};
use crate::cache::{Cache, Kind, Meta, Name};
use crate::types::{Delay, digest};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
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
    pub remedy: Option<Remedy>,
}

impl Reason {
    pub fn because(self, message: impl ToString) -> ReadyCondition {
        ReadyCondition {
            reason: self,
            message: message.to_string(),
            remedy: None,
        }
    }
}

impl ReadyCondition {
    pub fn with_remedy(self, remedy: impl Into<Option<Remedy>>) -> Self {
        Self {
            remedy: remedy.into(),
            ..self
        }
    }

    /// The same cause, as it bears on something else. `context` goes before the message.
    pub fn after(self, context: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{context} {}", self.message),
            ..self
        }
    }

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
        Reason::Copying | Reason::CuttingOver => false,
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
            remedy: condition.remedy.as_ref().map(|it| it.to_string().into()),
            last_transition_time: same.map_or(whole_seconds(now), |same| same.last_transition_time),
        }
    };
    let mut all = vec![of_type("Ready", condition.reason.is_ready(), condition)];
    all.extend(
        condition
            .reason
            .is_stalled()
            .then(|| of_type("Stalled", true, condition)),
    );
    all.extend(warning.map(|warning| of_type(warning.reason.as_str(), true, warning)));
    all
}

/// Whether two sets of conditions differ in nothing but their messages.
pub fn is_rewording(old: &[Condition], new: &[Condition]) -> bool {
    let same = |(old, new): (&Condition, &Condition)| {
        *old == Condition {
            message: old.message.clone(),
            remedy: old.remedy.clone(),
            ..new.clone()
        }
    };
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
            self.reports
                .push(Write::patch_status(meta, difference(&json!(old), &json!(new))));
        }
    }

    /// Adds an Event for each reason that is news. It follows the write that records the reason, so it is sent once.
    pub fn announce(&mut self, meta: &Meta, old: &[Condition], conditions: [Option<&ReadyCondition>; 2]) {
        for condition in conditions.into_iter().flatten() {
            let known = old.iter().any(|of_type| of_type.reason == condition.reason.as_str());
            if !known && has_event(condition.reason) {
                self.event(meta, EventReason::Condition(condition.reason), &condition.message);
            }
        }
    }

    /// Records why a pod or claim waits. Their status is not Berth's to write, so it goes in annotations.
    pub fn report_wait(&mut self, meta: &Meta, condition: Option<&ReadyCondition>) {
        let Some(condition) = condition.filter(|condition| !condition.reason.is_ready()) else {
            if meta.annotation(names::WAITING).is_some() {
                self.annotate_wait(meta, None, None);
            }
            return;
        };
        let wait = format!("{}: {}", condition.reason.as_str(), condition.message);
        let remedy = condition.remedy.as_ref().map(Remedy::to_string);
        let old = meta.annotation(names::WAITING);
        if old == Some(&wait) && meta.annotation(names::REMEDY) == remedy.as_deref() {
            return;
        }
        if !self.due(STATUS_DEBOUNCE.after(meta.created)) {
            return;
        }
        let is_new_reason = meta
            .waiting()
            .is_none_or(|(reason, _)| reason != condition.reason.as_str());
        let delay = if is_new_reason {
            STATUS_DEBOUNCE
        } else {
            MESSAGE_DEBOUNCE
        };
        if old.is_some() && self.debounce(delay) {
            return;
        }
        self.annotate_wait(meta, Some(wait), remedy);
        if is_new_reason && has_event(condition.reason) {
            self.event(meta, EventReason::Condition(condition.reason), &condition.message);
        }
    }

    fn annotate_wait(&mut self, meta: &Meta, wait: Option<String>, remedy: Option<String>) {
        let patch = json!({"metadata": {"annotations": {names::WAITING: wait, names::REMEDY: remedy}}});
        self.reports.push(Write::patch(meta, patch));
    }

    pub fn event(&mut self, meta: &Meta, reason: EventReason, message: &str) {
        self.reports.push(self.new_event(meta, reason, message));
    }

    pub fn new_event(&self, meta: &Meta, reason: EventReason, message: &str) -> Write {
        let namespace = Some(meta.name.namespace()).filter(|namespace| !namespace.is_empty());
        let name = format!(
            "berth.{}",
            digest(&[&meta.uid, reason.as_str(), &self.now.to_string()], 24)
        );
        let now = Time(whole_seconds(self.now));
        let event = v1::Event {
            involved_object: objects::reference(meta),
            type_: Some(if reason.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.as_str().into()),
            message: Some(message.into()),
            source: Some(v1::EventSource {
                component: Some("berth".into()),
                host: None,
            }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Default::default()
        };
        Write::create(Kind::Event, &Name::new(namespace.unwrap_or("default"), &name), event)
    }
}
