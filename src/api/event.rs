//! Every reason that an Event can give. A test holds docs/reasons.md to this list.

use super::Reason;

macro_rules! event_reasons {
    (normal: $($normal:ident),*; warning: $($warning:ident),*;) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum EventReason {
            /// An object's condition, or a pod's or claim's wait, has a new reason.
            Condition(Reason),
            $($normal,)*
            $($warning,)*
        }

        impl EventReason {
            /// Those that no condition has.
            pub const OWN: &[Self] = &[$(Self::$normal,)* $(Self::$warning),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    Self::Condition(reason) => reason.as_str(),
                    $(Self::$normal => stringify!($normal),)*
                    $(Self::$warning => stringify!($warning),)*
                }
            }

            pub fn is_warning(self) -> bool {
                match self {
                    Self::Condition(reason) => !reason.is_ready(),
                    $(Self::$normal => false,)*
                    $(Self::$warning => true,)*
                }
            }
        }
    };
}

event_reasons! {
    normal: Borrowed, ClaimReplaced, Evicted, FellBack, HandedOver, Moved, Populated, Rebinding, Rehearsed, RepositoryCreated, Restored, RolledBack;
    warning: AlreadyDone, CopyFound, DelayCapped, FailedOver, Lost, NodeLost, OlderDataExists, Orphaned, OutdatedClaim, Preempted, Purged,
        Reclaimed, Released, RoomTakenBack, SlowSnapshot, Superseded;
}
