//! Every reason that a condition or a wait can give. A test holds docs/reasons.md to this list.

macro_rules! reasons {
    (ready: $($ready:ident),*; not_ready: $($name:ident),*;) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($ready,)* $($name),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$ready,)* $(Self::$name),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$ready => stringify!($ready),)* $(Self::$name => stringify!($name)),* }
            }

            pub fn is_ready(self) -> bool {
                matches!(self, $(Self::$ready)|*)
            }
        }
    };
}

reasons! {
    ready: Available, BackedUp, Bound, Cordoned, Drained, Draining, Held, Idle, InSync, Moved, Restored, Taken, WaitingForFirstConsumer;
    not_ready:
    // Berth is at work.
    Copying, CuttingOver, Placing, Provisioning,
    // Something else must happen first.
    AgentUnavailable, Ambiguous, BackendUnavailable, BackupFailed, ClaimMissing, ClaimTaken, ConversionPending, CopyFailed, DiskError,
    DisruptionBudget, DoesNotFit, Forgotten, GrowthPending, InUse, Interrupted, InvalidSpec, Lost, MoveFailed,
    NoMatchingNode, NoRoom, NoStandby, NodeUnavailable, NotEnforced, NotSelected, NotShared, OtherGates, OverSize, Populating, QuotaExceeded,
    Reclaiming, RecordDamaged, Rejected, ReservationFull, ReservationMissing, ReservationPending, RestoreAvailable, RestoreFailed,
    Short, SourceUnavailable, StandbyBehind, StoreFull, StoreReadOnly, StoreUnavailable, TargetUnavailable, VolumeFull, WaitingForAgents, WrongNode;
}

impl Reason {
    pub fn parse(written: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == written)
    }

    /// Most often over within a moment, so not worth a write at once or an Event at all.
    pub fn is_brief(self) -> bool {
        matches!(self, Self::Placing | Self::Provisioning)
    }

    /// Only a person can end it.
    pub fn is_stalled(self) -> bool {
        use Reason::*;
        matches!(
            self,
            Ambiguous
                | BackupFailed
                | CopyFailed
                | InvalidSpec
                | Lost
                | MoveFailed
                | RecordDamaged
                | RestoreAvailable
                | RestoreFailed
        )
    }
}
