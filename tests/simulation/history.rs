//! What users do and what goes wrong, as seeded lists of steps.

use crate::cluster::{LIMITED, Trouble};
use fastrand::Rng;

pub const NAMES: [&str; 7] = [
    "open/brief",
    "open/usual",
    "open/forever",
    "open/claim",
    "limited/brief",
    "limited/usual",
    "limited/claim",
];
pub const RESERVATIONS: [&str; 3] = ["red", "green", "blue"];
pub const NAMESPACES: [&str; 2] = ["open", LIMITED];
pub const SLOTS: u8 = 4;

/// A volume or claim is named with its namespace.
#[derive(Clone, Copy, Debug)]
pub enum UserAction {
    Apply {
        name: &'static str,
        mebibytes: u32,
        reservation: Option<&'static str>,
        at_once: bool,
        shared: bool,
    },
    Delete(&'static str),
    StripFinalizer(&'static str),
    Purge(&'static str),
    DeleteStoredVolume(&'static str),
    Reserve {
        namespace: &'static str,
        name: &'static str,
        cpu: u32,
        mebibytes: u32,
    },
    Unreserve(&'static str, &'static str),
    StartPod {
        namespace: &'static str,
        slot: u8,
        claims: [Option<&'static str>; 2],
        reservation: Option<&'static str>,
        tier: bool,
        cpu: u32,
    },
    ForceDeletePod(u8),
    /// Each volume has one name for a Snapshot. It may take a second volume along.
    Snapshot(&'static str, Option<&'static str>),
    DeleteSnapshot(&'static str),
    /// A volume has one Move at a time, and one Restore. Each has a new name.
    Move {
        name: &'static str,
        when_stopped: bool,
    },
    DeleteMove(&'static str),
    /// It may take a second volume along.
    Restore(&'static str, Option<&'static str>, Source),
    DeleteRestore(&'static str),
    /// A volume's Move, Restore and Snapshot are deleted, and come again with no status, as from Git or a backup tool.
    ApplyAgain(&'static str),
    /// Applies the first as a copy of the second.
    Clone(&'static str, &'static str),
    /// The other namespace gets a view of it, and a pod that reads that.
    View(&'static str),
    /// Gives the dead disks up.
    Forget,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Snapshot,
    /// One of the pieces of data of its name.
    Data(u8),
    Empty,
    Directory,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// The watches have broken, and list again.
    Relist,
    Partition(usize),
    /// The agent dies at some write, and the power fails then.
    PowerOff(usize, u32),
    FillDisk(usize),
    Rename(usize),
    SwapDisks,
    /// A blank disk takes its place.
    KillDisk(usize),
    CopyStore(usize),
    /// Another replica takes over, and the old leader does not stop.
    SecondLeader,
    /// Backs etcd up.
    Snapshot,
    /// Puts the latest backup back.
    Rewind,
    /// Ends partitions, full disks and a second leader.
    Heal,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    User(UserAction),
    Mishap(Mishap),
    Controller(Trouble),
    Agent(usize, Trouble),
    Kubernetes,
    /// Every process gets this many turns, with no fault.
    Rounds(u8),
    Wait(i64),
    /// Heals, and lets all come to rest.
    Settle,
}

/// Each step has its own seed, so that leaving one out changes no other.
pub type Step = (Action, u64);

/// A history that dwells on few names and few kinds of fault gets further with them.
struct Theme {
    names: Vec<&'static str>,
    reserving: bool,
    snapshotting: bool,
    moving: bool,
    restoring: bool,
    /// A bit for each kind of fault.
    faults: u32,
}

const KINDS_OF_FAULT: u32 = 11;

pub fn generate(seed: u64) -> Vec<Step> {
    let mut random = Rng::with_seed(seed);
    let theme = Theme {
        names: (0..random.usize(1..5))
            .map(|_| NAMES[random.usize(..NAMES.len())])
            .collect(),
        reserving: random.bool(),
        snapshotting: seed.is_multiple_of(3),
        moving: seed % 4 == 1 || seed % 16 == 2,
        restoring: seed % 4 == 2 || seed % 16 == 1,
        faults: random.u32(..) & random.u32(..) | 1 << random.u32(..KINDS_OF_FAULT),
    };
    let mut actions = if theme.moving || theme.restoring {
        theme.replacements(&mut random)
    } else if seed % 16 == 3 {
        theme.first_data(&mut random)
    } else if random.u8(..8) == 0 {
        stale_order(theme.names[0], &mut random)
    } else {
        Vec::new()
    };
    let length = 60.max(actions.len() + 20);
    while actions.len() < length {
        let Some(action) = theme.action(&mut random) else {
            continue;
        };
        actions.push(action);
        if disturbs_accounts(action) && random.u8(..4) > 0 {
            actions.extend((0..random.usize(..4)).filter_map(|_| theme.action(&mut random)));
            actions.push(Action::Settle);
        }
    }
    actions.into_iter().map(|action| (action, random.u64(..))).collect()
}

/// Whether room may be promised twice afterwards through no fault of Berth's.
pub fn disturbs_accounts(action: Action) -> bool {
    matches!(
        action,
        Action::Mishap(Mishap::Rename(_) | Mishap::SwapDisks | Mishap::SecondLeader | Mishap::Rewind)
            | Action::User(UserAction::DeleteStoredVolume(_))
    )
}

/// An order to erase is backed up, and lost before an agent sees it. The data is used again, and the backup returns.
/// Chance alone would almost never line these up.
fn stale_order(name: &'static str, random: &mut Rng) -> Vec<Action> {
    let namespace = name.split_once('/').unwrap().0;
    let apply = UserAction::Apply {
        name,
        mebibytes: 40,
        reservation: None,
        at_once: true,
        shared: false,
    };
    let pod = UserAction::StartPod {
        namespace,
        slot: 0,
        claims: [Some(name), None],
        reservation: None,
        tier: false,
        cpu: 100,
    };
    let use_it = [Action::User(apply), Action::User(pod), Action::Settle];
    let give_up = [
        Action::User(UserAction::ForceDeletePod(0)),
        Action::User(UserAction::Delete(name)),
        Action::Rounds(4),
    ];
    let order = if random.bool() {
        vec![Action::User(UserAction::Purge(name))]
    } else {
        vec![Action::Wait(61), Action::Controller(Trouble::default())]
    };
    let lose_it = [
        Action::Mishap(Mishap::Snapshot),
        Action::User(UserAction::DeleteStoredVolume(name)),
        Action::Rounds(3),
    ];
    let rewind = [Action::Mishap(Mishap::Rewind), Action::Rounds(4)];
    [
        &use_it[..],
        &give_up,
        &order,
        &lose_it,
        &use_it,
        &give_up[..random.usize(..4)],
        &rewind,
    ]
    .concat()
}

impl Theme {
    fn name(&self, random: &mut Rng) -> &'static str {
        self.names[random.usize(..self.names.len())]
    }

    fn source(random: &mut Rng) -> Source {
        [
            Source::Snapshot,
            Source::Data(random.u8(..)),
            Source::Empty,
            Source::Directory,
        ][random.usize(..4)]
    }

    /// A volume gets other data twice under its pod, with whatever else happens between any two steps.
    fn replacements(&self, random: &mut Rng) -> Vec<Action> {
        let name = self.names[0];
        let (namespace, reservation) = (name.split_once('/').unwrap().0, self.reserving.then_some("red"));
        let second = self
            .names
            .iter()
            .copied()
            .find(|other| *other != name && other.starts_with(namespace));
        let pod = Action::User(UserAction::StartPod {
            namespace,
            slot: 0,
            claims: [Some(name), second],
            reservation,
            tier: false,
            cpu: 100,
        });
        let shared = random.u8(..4) == 0;
        let apply = |name| UserAction::Apply {
            name,
            mebibytes: 20,
            reservation,
            at_once: false,
            shared,
        };
        let reserve = reservation.map(|name| UserAction::Reserve {
            namespace,
            name,
            cpu: 200,
            mebibytes: 60,
        });
        let mut actions: Vec<Action> = reserve
            .into_iter()
            .chain([name].into_iter().chain(second).map(apply))
            .map(Action::User)
            .collect();
        actions.extend([pod, Action::Settle]);
        if self.restoring {
            actions.extend([Action::User(UserAction::Snapshot(name, second)), Action::Rounds(4)]);
        }
        if shared {
            actions.extend([Action::User(UserAction::View(name)), Action::Rounds(4)]);
        }
        for round in 0..2 {
            let source = match (round, random.u8(..4)) {
                (1, 0..3) => Source::Data(random.u8(..)),
                (_, 0) => Source::Empty,
                _ => Source::Snapshot,
            };
            // A backup from before, which knows nothing of it.
            actions.extend((random.u8(..6) == 0).then_some(Action::Mishap(Mishap::Snapshot)));
            actions.push(Action::User(match self.restoring && (!self.moving || random.bool()) {
                true => UserAction::Restore(name, second, source),
                false => UserAction::Move {
                    name,
                    when_stopped: false,
                },
            }));
            // Chance alone would seldom put a backup back between a fence and the end of its move.
            let (backup_at, rewind_at) = if random.u8(..3) == 0 {
                (random.u8(..8), random.u8(2..14))
            } else {
                (u8::MAX, u8::MAX)
            };
            for step in 0..14 {
                actions.extend((step == backup_at).then_some(Action::Mishap(Mishap::Snapshot)));
                if step == rewind_at {
                    actions.extend([Action::Mishap(Mishap::Rewind), Action::Kubernetes]);
                }
                actions.extend([Action::Rounds(1), pod]);
                actions.extend(match random.u8(..12) {
                    0..3 => self.fault(random),
                    3..5 => self.action(random),
                    5 if random.u8(..4) == 0 => Some(Action::User(UserAction::DeleteMove(name))),
                    6 if random.u8(..4) == 0 => Some(Action::User(UserAction::DeleteRestore(name))),
                    _ => None,
                });
            }
            actions.extend(match random.u8(..8) {
                0 | 1 => vec![Action::Settle, Action::User(UserAction::ApplyAgain(name))],
                // Its node dies before the old copy's delay is over, and still counts as Ready.
                2 => vec![
                    Action::Mishap(Mishap::Partition(random.usize(..2))),
                    Action::Wait(61),
                    Action::Rounds(3),
                ],
                3 => vec![
                    Action::Mishap(Mishap::KillDisk(random.usize(..2))),
                    Action::Wait(61),
                    Action::User(UserAction::Forget),
                ],
                _ => Vec::new(),
            });
            actions.extend([Action::Settle, pod, Action::Rounds(2)]);
            actions.extend([UserAction::DeleteMove(name), UserAction::DeleteRestore(name)].map(Action::User));
            actions.push(Action::Rounds(1));
        }
        actions
    }

    /// A claim is imported, and a volume is cloned from it.
    fn first_data(&self, random: &mut Rng) -> Vec<Action> {
        let (claim, clone) = ("open/claim", ["open/brief", "open/usual"][random.usize(..2)]);
        let mut actions = Vec::new();
        for (slot, name, action) in [
            (0, claim, UserAction::Restore(claim, None, Source::Directory)),
            (1, clone, UserAction::Clone(clone, claim)),
        ] {
            actions.push(Action::User(action));
            for _ in 0..10 {
                actions.push(Action::Rounds(1));
                actions.extend(match random.u8(..24) {
                    0..6 => self.fault(random),
                    6 => Some(Action::User(UserAction::DeleteRestore(claim))),
                    _ => None,
                });
            }
            let claims = [Some(name), None];
            let pod = UserAction::StartPod {
                namespace: "open",
                slot,
                claims,
                reservation: None,
                tier: false,
                cpu: 100,
            };
            actions.extend([Action::User(pod), Action::Settle]);
        }
        actions
    }

    fn action(&self, random: &mut Rng) -> Option<Action> {
        let trouble = Trouble {
            stale: random.bool(),
            dies_after: (random.u8(..4) == 0).then(|| random.u32(..16)),
            pauses_after: random.bool().then(|| random.u32(..16)),
        };
        Some(match random.u8(..100) {
            0..42 => Action::User(self.user_action(random)?),
            42..51 => Action::Controller(trouble),
            51..57 => Action::Agent(random.usize(..2), trouble),
            57..60 => Action::Kubernetes,
            60..76 => Action::Rounds(random.u8(1..7)),
            76..81 => Action::Wait([1, 20, 59, 61, 400][random.usize(..5)]),
            81 => Action::Mishap(Mishap::Relist),
            _ => self.fault(random)?,
        })
    }

    fn user_action(&self, random: &mut Rng) -> Option<UserAction> {
        let name = self.name(random);
        let namespace = name.split_once('/').unwrap().0;
        let held = RESERVATIONS[random.usize(..3)];
        let reservation = (self.reserving && random.bool()).then_some(held);
        let cpu = random.u32(1..6) * 100;
        if self.snapshotting && random.u8(..4) == 0 {
            let second = Some(self.name(random)).filter(|other| *other != name && other.starts_with(namespace));
            return Some(if random.u8(..3) == 0 {
                UserAction::DeleteSnapshot(name)
            } else {
                UserAction::Snapshot(name, second)
            });
        }
        if self.restoring && random.u8(..4) == 0 {
            let second = Some(self.name(random)).filter(|other| *other != name && other.starts_with(namespace));
            return Some(match random.u8(..8) {
                0 | 1 => UserAction::DeleteRestore(name),
                2 => UserAction::ApplyAgain(name),
                3 => UserAction::Forget,
                _ => UserAction::Restore(name, second, Self::source(random)),
            });
        }
        if self.snapshotting && random.u8(..8) == 0 {
            let source = Some(self.name(random)).filter(|other| *other != name && other.starts_with(namespace));
            return Some(source.map_or(UserAction::View(name), |source| UserAction::Clone(name, source)));
        }
        if self.moving && random.u8(..6) == 0 {
            return Some(if random.bool() {
                UserAction::DeleteMove(name)
            } else {
                UserAction::Move {
                    name,
                    when_stopped: random.bool(),
                }
            });
        }
        Some(match random.u8(..42) {
            0..11 => UserAction::Apply {
                name,
                mebibytes: random.u32(2..8) * 20,
                reservation,
                at_once: random.u8(..4) > 0,
                shared: random.u8(..4) == 0,
            },
            11..16 => UserAction::Delete(name),
            16..27 => {
                let first = (!self.reserving || random.bool()).then_some(name);
                let second = Some(self.name(random))
                    .filter(|other| *other != name && other.starts_with(namespace) && random.bool());
                UserAction::StartPod {
                    namespace,
                    slot: random.u8(..SLOTS),
                    claims: [first, second],
                    reservation,
                    tier: self.reserving && random.bool(),
                    cpu,
                }
            }
            27..34 => UserAction::ForceDeletePod(random.u8(..SLOTS)),
            34..39 if self.reserving => UserAction::Reserve {
                namespace,
                name: held,
                cpu,
                mebibytes: random.u32(..8) * 20,
            },
            39 if self.reserving => UserAction::Unreserve(namespace, held),
            40.. => UserAction::Purge(name),
            _ => return None,
        })
    }

    fn fault(&self, random: &mut Rng) -> Option<Action> {
        let kind = random.u32(..KINDS_OF_FAULT);
        let machine = random.usize(..2);
        if self.faults >> kind & 1 == 0 {
            return None;
        }
        Some(Action::Mishap(match (kind, random.bool()) {
            (0, _) => return Some(Action::User(UserAction::StripFinalizer(self.name(random)))),
            (1, _) => return Some(Action::User(UserAction::DeleteStoredVolume(self.name(random)))),
            (2, true) => Mishap::Partition(machine),
            (3, true) => Mishap::FillDisk(machine),
            (4, true) => Mishap::SecondLeader,
            (2..=4, false) => Mishap::Heal,
            (5, _) => Mishap::PowerOff(machine, random.u32(..16)),
            (6, true) => Mishap::Rename(machine),
            (6, false) => Mishap::SwapDisks,
            (7, _) => Mishap::CopyStore(machine),
            (8, true) if random.bool() => Mishap::KillDisk(machine),
            (8, _) => return Some(Action::User(UserAction::Forget)),
            (_, true) => Mishap::Snapshot,
            (_, false) => Mishap::Rewind,
        }))
    }
}
