//! What would end a wait, in a form that `berth why` reads, so that it never depends on the words of a message.

/// It is written as `Action`, or as `Action/NAME`.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    UncordonNode(String),
    UncordonStore(String),
    PurgeReleased,
    RaiseQuota(String),
    GrowReservation(String),
    StopPod(String),
}

impl Remedy {
    /// A later release may write actions that this one does not know.
    pub fn parse(written: &str) -> Option<Self> {
        let (action, name) = written.split_once('/').unwrap_or((written, ""));
        // Anyone can annotate their own pod, and the name ends up in a command that an admin may paste.
        if !name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
            || name.starts_with('-')
        {
            return None;
        }
        Some(match action {
            "UncordonNode" => Self::UncordonNode(name.into()),
            "UncordonStore" => Self::UncordonStore(name.into()),
            "PurgeReleased" => Self::PurgeReleased,
            "RaiseQuota" => Self::RaiseQuota(name.into()),
            "GrowReservation" => Self::GrowReservation(name.into()),
            "StopPod" => Self::StopPod(name.into()),
            _ => return None,
        })
    }
}

impl std::fmt::Display for Remedy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::UncordonNode(name) => write!(f, "UncordonNode/{name}"),
            Self::UncordonStore(name) => write!(f, "UncordonStore/{name}"),
            Self::PurgeReleased => write!(f, "PurgeReleased"),
            Self::RaiseQuota(name) => write!(f, "RaiseQuota/{name}"),
            Self::GrowReservation(name) => write!(f, "GrowReservation/{name}"),
            Self::StopPod(name) => write!(f, "StopPod/{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_is_read_back_as_written_and_cannot_smuggle_a_command() {
        let named = [
            Remedy::UncordonNode,
            Remedy::UncordonStore,
            Remedy::RaiseQuota,
            Remedy::GrowReservation,
            Remedy::StopPod,
        ];
        for remedy in named
            .map(|remedy| remedy("db-0.a".into()))
            .into_iter()
            .chain([Remedy::PurgeReleased])
        {
            assert_eq!(Remedy::parse(&remedy.to_string()), Some(remedy));
        }
        for written in ["StopPod/a; rm -r /", "StopPod/--all", "Later/a"] {
            assert_eq!(Remedy::parse(written), None);
        }
    }
}
