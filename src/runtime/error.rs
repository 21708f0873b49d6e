//! How a call to the API server can fail.

use kube::core::Status;
use std::time::Duration;

/// A server that asks for more is asked again all the same.
const LONGEST_RETRY_AFTER: u64 = 60;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// A write may or may not have happened.
    #[error("{0}")]
    NoAnswer(String),
    #[error("{0}")]
    NotFound(String),
    /// The object is not as the caller last saw it.
    #[error("{0}")]
    Conflict(String),
    /// RBAC denies the caller this call.
    #[error("{0}")]
    Forbidden(String),
    /// Validation, a quota, a policy or a webhook said no. `reason` is the one in the server's Status.
    #[error("{message}")]
    Refused { reason: String, message: String },
    /// A PodDisruptionBudget refused an eviction.
    #[error("{0}")]
    DisruptionBudget(String),
    /// The server could not finish. A write may have happened all the same.
    #[error("{0}")]
    ServerFailed(String),
    /// The server asks to be left alone for a while.
    #[error("{message}")]
    Busy { message: String, retry_after: Duration },
    /// The server no longer has the version that was asked for.
    #[error("{0}")]
    Expired(String),
    /// The server did not take the call up, such as for an expired token.
    #[error("{0}")]
    NotServed(String),
    #[error("this replica does not lead, or its watches are broken")]
    NotLeader,
}

impl ApiError {
    /// The API server uses each code for several causes, and only its message tells some of them apart.
    fn from_status(code: u16, reason: String, message: String) -> Self {
        let by_webhook = message.contains("admission webhook") || message.contains("failed calling webhook");
        match code {
            429 | 500 if message.to_ascii_lowercase().contains("budget") => Self::DisruptionBudget(message),
            _ if by_webhook => Self::Refused { reason, message },
            403 if message.contains(" cannot ") => Self::Forbidden(message),
            400 | 403 | 413 | 422 => Self::Refused { reason, message },
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            410 => Self::Expired(message),
            500.. => Self::ServerFailed(message),
            _ => Self::NotServed(message),
        }
    }

    /// `retry_after` is from the header, which is all that some refusals have.
    pub fn of_answer(status: Status, retry_after: Option<u64>) -> Self {
        let in_body = status
            .details
            .as_ref()
            .map(|details| u64::from(details.retry_after_seconds));
        let seconds = retry_after.or(in_body).unwrap_or(0).clamp(1, LONGEST_RETRY_AFTER);
        let busy = |message| Self::Busy {
            message,
            retry_after: Duration::from_secs(seconds),
        };
        match Self::from_status(status.code, status.reason, status.message) {
            Self::NotServed(message) if status.code == 429 => busy(message),
            Self::ServerFailed(message) if status.code == 503 && retry_after.is_some() => busy(message),
            other => other,
        }
    }

    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Busy { retry_after, .. } => *retry_after,
            _ => Duration::ZERO,
        }
    }

    /// Whether the server understood and said no, so that trying again at once would not help.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::Forbidden(_))
    }

    /// Whether the caller's view was out of date. That is routine, and the next try sees more.
    pub fn is_stale_view(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Conflict(_) | Self::NotLeader)
    }

    pub fn may_have_written(&self) -> bool {
        matches!(self, Self::NoAnswer(_) | Self::ServerFailed(_))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::of_answer(*status, None),
            other => {
                let cause = anyhow::Error::from(other);
                Self::NoAnswer(format!("the API server did not answer: {}", cause.root_cause()))
            }
        }
    }
}

impl From<http::Error> for ApiError {
    fn from(error: http::Error) -> Self {
        Self::Refused {
            reason: "BadRequest".into(),
            message: error.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_that_a_server_asks_for_is_taken_from_its_header_or_its_status() {
        for (status, header, seconds) in [
            (r#"{"code": 429}"#, Some(7), 7),
            (r#"{"code": 429, "details": {"retryAfterSeconds": 3}}"#, None, 3),
            (r#"{"code": 429}"#, None, 1),
            (r#"{"code": 503}"#, Some(9999), 60),
            (r#"{"code": 503}"#, None, 0),
            (r#"{"code": 429, "message": "disruption budget"}"#, Some(10), 0),
        ] {
            let error = ApiError::of_answer(serde_json::from_str(status).unwrap(), header);
            assert_eq!(error.retry_after().as_secs(), seconds, "{status}");
        }
    }

    #[test]
    fn a_status_is_sorted_by_its_cause_and_not_only_by_its_code() {
        for (code, message, variant) in [
            (403, "User \"a\" cannot list resource", "Forbidden"),
            (403, "exceeded quota: small", "Refused"),
            (409, "admission webhook \"theirs\" denied the request", "Refused"),
            (500, "failed calling webhook \"theirs\"", "Refused"),
            (409, "the object has been modified", "Conflict"),
            (429, "it would violate the pod's disruption budget", "DisruptionBudget"),
            (
                429,
                "admission webhook \"theirs\" denied the request: over budget",
                "DisruptionBudget",
            ),
            (429, "too many requests", "NotServed"),
            (504, "timeout", "ServerFailed"),
        ] {
            let error = format!("{:?}", ApiError::from_status(code, String::new(), message.into()));
            assert!(error.starts_with(variant), "{code} {message}: {error}");
        }
    }
}
