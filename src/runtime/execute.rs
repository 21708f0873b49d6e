//! Sends a plan's writes in order.

use super::{ApiError, Plan, Write};
use crate::cache::object::version_of;
use crate::cache::{Key, Kind};
use serde_json::Value;
use std::collections::{BTreeMap, VecDeque};

/// A plan that is being carried out, one write at a time. It does no I/O itself.
pub struct Execution {
    steps: VecDeque<Write>,
    reports: VecDeque<Write>,
    /// All of a plan's writes to one object were decided on one version. Each continues from where the last left it.
    versions: BTreeMap<Key, u64>,
    is_reporting: bool,
    failure: Option<ApiError>,
}

impl Execution {
    pub fn new(plan: Plan) -> Self {
        Self {
            steps: plan.steps.into(),
            reports: plan.reports.into(),
            versions: BTreeMap::new(),
            is_reporting: false,
            failure: None,
        }
    }

    /// The write to send now. Its answer goes to `answer` before this is called again.
    pub fn next_write(&mut self) -> Option<Write> {
        loop {
            self.is_reporting = self.steps.is_empty();
            let mut write = self.steps.pop_front().or_else(|| self.reports.pop_front())?;
            let (kind, name) = write.target();
            // An Event tells of something that happened.
            if kind == Kind::Event && self.failure.is_some() {
                continue;
            }
            if let Some(latest) = self.versions.get(&(kind, name.clone())) {
                write.continue_from(*latest);
            }
            return Some(write);
        }
    }

    pub fn answer(&mut self, write: &Write, answer: Result<Value, ApiError>) {
        let (kind, name) = write.target();
        match answer {
            // Losing an Event is no reason to do again what it tells of.
            _ if kind == Kind::Event => {}
            Ok(Value::Null) => {}
            Ok(object) => {
                self.versions.insert((kind, name.clone()), version_of(&object));
            }
            Err(error) => {
                self.steps.clear();
                // After a refused step the reports still go out, so that the refusal can be told.
                if self.is_reporting || !error.is_refusal() {
                    self.reports.clear();
                }
                self.failure.get_or_insert(error);
            }
        }
    }

    /// The first failure, if there was one.
    pub fn outcome(self) -> Result<(), ApiError> {
        self.failure.map_or(Ok(()), Err)
    }
}

pub async fn execute(plan: Plan, mut send: impl AsyncFnMut(&Write) -> Result<Value, ApiError>) -> Result<(), ApiError> {
    let mut execution = Execution::new(plan);
    while let Some(write) = execution.next_write() {
        let answer = send(&write).await;
        execution.answer(&write, answer);
    }
    execution.outcome()
}
