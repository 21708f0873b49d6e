//! Carries a plan out.

use super::{ApiError, Plan, Write};
use crate::cache::object::version_of;
use crate::cache::{Key, Kind};
use serde_json::Value;
use std::collections::BTreeMap;

/// Sends a plan's writes in order, and returns the first failure.
pub async fn execute(plan: Plan, mut send: impl AsyncFnMut(&Write) -> Result<Value, ApiError>) -> Result<(), ApiError> {
    // All of a plan's writes to one object were decided on one version. Each continues from where the last left it.
    let mut versions: BTreeMap<Key, u64> = BTreeMap::new();
    let mut outcome = Ok(());
    for writes in [plan.steps, plan.reports] {
        for mut write in writes {
            let key = (write.target().0, write.target().1.clone());
            if key.0 == Kind::Event {
                // An Event tells of something that happened, and losing one is no reason to do that again.
                if outcome.is_ok() {
                    let _ = send(&write).await;
                }
                continue;
            }
            if let Write::Patch { version, .. }
            | Write::Delete { version: Some(version), .. }
            | Write::Confirm { version: Some(version), .. } = &mut write
            {
                *version = versions.get(&key).copied().unwrap_or(*version);
            }
            match send(&write).await {
                Ok(Value::Null) => {}
                Ok(object) => drop(versions.insert(key, version_of(&object))),
                Err(error) if error.is_refusal() => {
                    outcome = outcome.and(Err(error));
                    break;
                }
                Err(error) => return outcome.and(Err(error)),
            }
        }
    }
    outcome
}
