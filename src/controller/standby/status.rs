//! How a volume's standby stands, for its user.

use crate::api::{Reason, StandbyStatus};
use crate::cache::{Cache, StoredVolume};
use crate::domain::data::health;
use crate::domain::standby;
use crate::runtime::ReadyCondition;
use std::time::Duration;

/// A lag of more than this, and of more than four rounds, is trouble.
const TOLERATED: Duration = Duration::from_secs(60);

fn status(reason: Reason, message: String, standby: Option<&StoredVolume>) -> StandbyStatus {
    StandbyStatus {
        reason: reason.as_str().into(),
        message,
        node: standby.map(|it| it.status.node.clone()),
        lag: standby.and_then(|it| it.lag()),
    }
}

/// For a volume that is to start afresh, and does not yet.
pub fn of_wait(why: &ReadyCondition) -> StandbyStatus {
    status(Reason::NodeUnavailable, why.message.clone(), None)
}

/// For what keeps Berth from looking after it at all.
pub fn of_trouble(cache: &Cache, primary: &StoredVolume, why: &ReadyCondition) -> StandbyStatus {
    match standby::of(cache, primary) {
        Some(standby) => {
            let lag = standby
                .lag()
                .map_or("has had no round".into(), |lag| format!("is at most {lag} behind"));
            let mut message = format!("its standby on {} {lag}; {}", standby.status.node, why.message);
            if why.reason == Reason::InvalidSpec {
                message += ". Until that is mended, it takes over only by `berth failover`";
            }
            status(Reason::StandbyBehind, message, Some(standby))
        }
        None => status(
            Reason::NoStandby,
            format!("{}: {}", standby::HAS_NONE, why.message),
            None,
        ),
    }
}

/// `trouble` is what keeps it from having all that it asks for.
pub fn of(cache: &Cache, primary: &StoredVolume, trouble: Option<ReadyCondition>) -> StandbyStatus {
    let Some(standby) = standby::of(cache, primary) else {
        return match trouble {
            Some(why) => of_trouble(cache, primary, &why),
            None => status(Reason::Copying, "its standby is being made".into(), None),
        };
    };
    let node = &standby.status.node;
    if let Err(why) = health::check(cache, standby) {
        let message = format!("its standby cannot be used: {}", why.message);
        return StandbyStatus {
            lag: None,
            ..status(Reason::NoStandby, message, Some(standby))
        };
    }
    let report = standby.status.report.as_deref().cloned().unwrap_or_default();
    let every = primary
        .status
        .pairing
        .as_ref()
        .map_or(Duration::ZERO, |it| it.every.duration());
    let (reason, mut message) = match report.lag {
        None if report.problem.is_some() => (Reason::NoStandby, format!("its standby on {node} has had no round")),
        None => (
            Reason::Copying,
            format!("its standby on {node} is getting its first round"),
        ),
        Some(lag) => {
            let is_behind = lag.duration() > TOLERATED.max(every.saturating_mul(4));
            let reason = if is_behind {
                Reason::StandbyBehind
            } else {
                Reason::InSync
            };
            (reason, format!("its standby on {node} is at most {lag} behind"))
        }
    };
    let causes = report.problem.into_iter().chain(trouble.map(|why| why.message));
    for cause in causes.chain(report.mended.map(|file| format!("a scrub found and mended {file}"))) {
        message += &format!("; {cause}");
    }
    status(reason, message, Some(standby))
}
