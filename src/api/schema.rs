//! Pieces that the schemas share.

use crate::types::{Cron, Delay};
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready; Stalled while only a person can end the wait; OverSize, VolumeFull, NotEnforced, StoreFull, StoreReadOnly or BackupFailed, among others, while it has that trouble.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// The cause, in one word that programs can match.
    pub reason: String,
    /// The cause, and what to do about it.
    pub message: String,
    /// What would end the wait, for `berth why`: an action, or an action and a name, such as RaiseQuota/team.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Box<str>>,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
}

impl Condition {
    pub fn ready(all: &[Self]) -> Option<&Self> {
        all.iter().find(|condition| condition.r#type == "Ready")
    }
}

/// Untyped, because int-or-string refuses `0.5`. The chart's admission policy checks the value.
pub fn quantity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub fn quantities(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "minProperties": 1, "maxProperties": 16, "additionalProperties": quantity(generator)})
}

/// A string that must pass CEL rules, each given with its message.
fn checked_string(max_length: u32, rules: &[(&str, &str)]) -> Schema {
    let rules: Vec<Value> = rules
        .iter()
        .map(|(rule, message)| json!({"rule": rule, "message": message}))
        .collect();
    json_schema!({"type": "string", "maxLength": max_length, "x-kubernetes-validations": rules})
}

const ANY_DURATION: &str =
    "must be a duration in d, h, m and s, such as 90m, 1h30m or 3d (at most 99999d), or Forever or Never";
const POSITIVE: (&str, &str) = ("!self.matches('^[0dhms]+$')", "must be more than zero");

fn duration_rule() -> String {
    format!("self != '' && self.matches('{}')", Delay::PATTERN)
}

pub fn duration(_: &mut SchemaGenerator) -> Schema {
    checked_string(40, &[(&duration_rule(), ANY_DURATION)])
}

pub fn positive_duration(_: &mut SchemaGenerator) -> Schema {
    checked_string(40, &[(&duration_rule(), ANY_DURATION), POSITIVE])
}

pub fn finite_duration(_: &mut SchemaGenerator) -> Schema {
    let message = "must be a duration in d, h, m and s, such as 30s or 1h30m";
    let finite = ("!self.matches('^(?i:forever|never)$')", "must have an end");
    checked_string(40, &[(&duration_rule(), message), POSITIVE, finite])
}

/// CEL's own durations have no days.
fn duration_within(shortest: &str, days: u32) -> Schema {
    let (rest, hours) = ("([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$", days * 24);
    let rule = format!(
        "self == '{days}d' || self.matches('^[0-9]{{1,2}}d{rest}') && int(self.split('d')[0]) > 0 && int(self.split('d')[0]) < {days} \
         || self != '' && self.matches('^{rest}') && duration(self) >= duration('{shortest}') && duration(self) <= duration('{hours}h')"
    );
    let message = format!("must be a duration from {shortest} to {days}d, such as 30s or 10m");
    checked_string(40, &[(&rule, &message)])
}

pub fn standby_interval(_: &mut SchemaGenerator) -> Schema {
    duration_within("1s", 1)
}

pub fn node_loss_delay(_: &mut SchemaGenerator) -> Schema {
    duration_within("15s", 30)
}

pub fn cron(_: &mut SchemaGenerator) -> Schema {
    let rule = format!("self.matches('{}')", Cron::pattern());
    let message = "must be five fields as for a CronJob, such as \"0 2 * * *\", or a word such as @daily";
    checked_string(200, &[(&rule, message)])
}

/// The API server fails the rule if it cannot load the zone.
pub fn time_zone(_: &mut SchemaGenerator) -> Schema {
    let rule = "self == '' || self != 'Local' && !self.contains(':') && timestamp(0).getHours(self) >= 0";
    checked_string(64, &[(rule, "must be the name of a time zone, such as Europe/Berlin")])
}

pub fn namespace_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"})
}

pub fn namespace_names(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 256, "items": namespace_name(generator)})
}

pub fn object_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 253, "pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"})
}

pub fn whole_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn whole_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": whole_object(generator)})
}

/// A name that must fit in a label's value. Empty stands for absent, as templates often leave it.
pub fn short_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "maxLength": 63, "pattern": "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"})
}

/// A rule that an optional field is neither set, changed nor removed.
pub fn unchanged(field: &str) -> String {
    format!("has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})")
}

pub fn store_id(_: &mut SchemaGenerator) -> Schema {
    let rule = "self.matches('^(store-[0-9a-f]{16})?$')";
    let message = "must be a store's ID, as in `kubectl get stores`; for a node, use nodeSelector";
    checked_string(63, &[(rule, message)])
}

/// The most volumes that one Move or Restore can name.
pub const MOST_NAMED: usize = 16;

pub fn volume_names(generator: &mut SchemaGenerator) -> Schema {
    let name = object_name(generator);
    json_schema!({"type": "array", "minItems": 1, "maxItems": MOST_NAMED, "x-kubernetes-list-type": "set", "items": name})
}

/// Until the controller has seen an object, kstatus must not take it for healthy.
pub fn unobserved() -> i64 {
    -1
}

pub fn volume_ids(_: &mut SchemaGenerator) -> Schema {
    let rule = "self.matches('^vol-[0-9a-f]{20}(, ?vol-[0-9a-f]{20}){0,15}$')";
    let message = "must be up to 16 volumeIDs with commas between them, as in `berth volumes --released`";
    checked_string(416, &[(rule, message)])
}

/// A path would be one in the Job's own container, and go with that.
pub fn repository(_: &mut SchemaGenerator) -> Schema {
    let rule = r"self.matches(r'^(s3|gs|azure|b2|swift|rest|sftp|rclone):\S+$')";
    let message = "must begin with s3:, gs:, azure:, b2:, swift:, rest:, sftp: or rclone:, such as s3:https://s3.example.com/backups";
    checked_string(1024, &[(rule, message)])
}

pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
    let requirement = json!({"type": "object", "required": ["key", "operator"], "properties": {
        "key": {"type": "string"},
        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
        "values": {"type": "array", "items": {"type": "string"}},
    }});
    json_schema!({"type": "object", "properties": {
        "matchLabels": {"type": "object", "additionalProperties": {"type": "string"}},
        "matchExpressions": {"type": "array", "items": requirement},
    }})
}
