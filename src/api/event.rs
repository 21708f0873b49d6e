//! Every reason that an Event can give. A test holds docs/reasons.md to this list.

use super::Reason;

macro_rules! event_reasons {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum EventReason {
            /// An object's condition, or a pod's or claim's wait, has a new reason.
            Condition(Reason),
            $($name),*
        }

        impl EventReason {
            /// Those that no condition has.
            pub const OWN: &[Self] = &[$(Self::$name),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    Self::Condition(reason) => reason.as_str(),
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

event_reasons! {
    AlreadyDone, Borrowed, ClaimReplaced, CopyFound, DelayCapped, Evicted, FellBack,
    HandedOver,
    Lost, Moved, OlderDataExists, Orphaned, OutdatedClaim, Populated, Preempted,
    Purged, Rebinding, Reclaimed, Released, Restored, RolledBack, RoomTakenBack, Superseded,
}

impl EventReason {
    pub fn is_warning(self) -> bool {
        match self {
            Self::Condition(reason) => !reason.is_ready(),
            Self::Borrowed
            | Self::ClaimReplaced
            | Self::Evicted
            | Self::FellBack
            | Self::HandedOver
            | Self::Moved
            | Self::Populated
            | Self::Rebinding
            | Self::Restored
            | Self::RolledBack => false,
            _ => true,
        }
    }
}
