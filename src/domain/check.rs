//! The answering side of `api::check`.

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use crate::api::check::{Check, CheckResult};
use crate::api::names;
use crate::cache::Meta;
use crate::runtime::Plan;

/// The answer on an object to the check with this ID.
pub fn result<Answer: DeserializeOwned>(object: &Meta, id: &str) -> Option<Result<Answer, String>> {
    let result: CheckResult<Answer> = serde_json::from_str(object.annotation(names::CHECK_RESULT)?).ok()?;
    (result.id == id).then_some(result.outcome)
}

/// The check on an object, until it is answered.
pub fn pending<Question: DeserializeOwned>(object: &Meta) -> Option<Check<Question>> {
    let check: Check<Question> = serde_json::from_str(object.annotation(names::CHECK)?).ok()?;
    result::<IgnoredAny>(object, &check.id).is_none().then_some(check)
}

pub fn answer(object: &Meta, id: String, outcome: Result<impl Serialize, String>, plan: &mut Plan) {
    let result = json!(CheckResult { id, outcome }).to_string();
    plan.annotate(object, names::CHECK_RESULT, Some(&result));
}
