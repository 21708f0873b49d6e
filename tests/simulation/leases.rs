//! A primary, its standby and the API server, on the real rules of the lease. Messages are late or lost, agents stand still,
//! clocks run apart, the controller begins and gives up failovers at will, and etcd goes back.

use berth::agent::standby::lease::{Grantor, Lease, Reading, TERM};
use std::time::Duration;

const STEP: Duration = Duration::from_millis(100);
const STEPS: u32 = 2400;

/// What etcd has. Each failover has a number.
#[derive(Clone, Copy, Default)]
struct Api {
    revoked: bool,
    seal_asked: Option<u32>,
    sealed: Option<u32>,
    promoted: bool,
}

#[derive(Clone, Copy)]
enum Message {
    Heartbeat(Duration),
    Grant(Duration),
    Read(Duration),
    Answer(Duration, Reading),
    /// To the standby's watch.
    Event(Api),
}

/// One direction between two of the three.
#[derive(Clone, Copy)]
enum Path {
    PrimaryToStandby,
    StandbyToPrimary,
    PrimaryToApi,
    ApiToPrimary,
    StandbyAndApi,
}

#[derive(Default)]
struct Standby {
    grantor: Grantor,
    seen: Api,
    sealed: Option<u32>,
    runs: bool,
}

struct World {
    random: fastrand::Rng,
    step: u32,
    api: Api,
    backups: Vec<Api>,
    /// For each path, the step until which it is cut.
    cut_until: [u32; 5],
    under_way: Vec<(u32, Message)>,
    /// When the last event reaches the standby. They keep their order.
    last_event: u32,
    lease: Lease,
    /// The primary's clock against the standby's.
    pace: f64,
    agent_frozen_until: u32,
    /// The watchdog is a few steps late.
    last_valid: u32,
    standby: Standby,
    /// After etcd has gone back, the standby is heard until then.
    standby_heard_until: u32,
    went_back_at: u32,
    failovers: u32,
}

impl World {
    fn primary_clock(&self) -> Duration {
        (STEP * self.step).mul_f64(self.pace)
    }

    fn is_open(&self, path: Path) -> bool {
        let is_kept_open = matches!(path, Path::StandbyAndApi) && self.step < self.standby_heard_until;
        is_kept_open || self.cut_until[path as usize] <= self.step
    }

    fn send(&mut self, path: Path, message: Message) {
        let delay = if self.random.u8(..10) == 0 {
            self.random.u32(..60)
        } else {
            0
        };
        let mut due = self.step + 1 + delay;
        if let Message::Event(_) = message {
            due = due.max(self.last_event);
            self.last_event = due;
        }
        if self.is_open(path) {
            self.under_way.push((due, message));
        }
    }

    fn one_in(&mut self, steps: u32) -> bool {
        self.random.u32(..steps) == 0
    }

    fn disturb(&mut self) {
        if self.one_in(60) {
            let until = self.step + self.random.u32(..600);
            for path in 0..5 {
                if self.random.bool() {
                    self.cut_until[path] = until;
                }
            }
        }
        if self.one_in(150) {
            self.cut_until = [0; 5];
        }
        if self.one_in(400) {
            self.agent_frozen_until = self.step + self.random.u32(..300);
        }
        if self.one_in(30) {
            self.backups.push(self.api);
        }
        if self.one_in(400) && !self.backups.is_empty() && self.step >= self.standby_heard_until {
            self.api = self.backups[self.random.usize(..self.backups.len())];
            self.backups.clear();
            self.went_back_at = self.step;
            self.standby_heard_until = self.step + 100;
        }
    }

    fn control(&mut self) {
        let api = self.api;
        let has_stood = STEP * (self.step - self.went_back_at) >= berth::domain::standby::REFUSAL.duration();
        match api {
            Api { promoted: true, .. } => {}
            Api {
                seal_asked: Some(asked),
                sealed,
                ..
            } if sealed == Some(asked) && has_stood && self.one_in(5) => self.api.promoted = true,
            Api {
                seal_asked: Some(_), ..
            } if self.one_in(100) => self.api.seal_asked = None,
            Api {
                seal_asked: None,
                sealed: None,
                revoked: true,
                ..
            } if self.one_in(5) => self.api.revoked = false,
            Api { seal_asked: None, .. } if self.one_in(100) => {
                self.failovers += 1;
                (self.api.revoked, self.api.seal_asked) = (true, Some(self.failovers));
            }
            _ => {}
        }
    }

    fn deliver(&mut self, message: Message) {
        let is_agent_frozen = self.step < self.agent_frozen_until;
        match message {
            Message::Grant(_) | Message::Answer(..) if is_agent_frozen => self.under_way.push((self.step + 1, message)),
            Message::Heartbeat(asked_at) if self.standby.grantor.may_grant() && self.standby.sealed.is_none() => {
                self.send(Path::StandbyToPrimary, Message::Grant(asked_at));
            }
            Message::Heartbeat(_) => {}
            Message::Grant(asked_at) => self.lease.note_grant(asked_at),
            Message::Read(asked_at) => {
                let reading = if self.api.revoked {
                    Reading::Revoked
                } else {
                    Reading::Clear
                };
                self.send(Path::ApiToPrimary, Message::Answer(asked_at, reading));
            }
            Message::Answer(asked_at, reading) => self.lease.note_reading(asked_at, self.primary_clock(), reading),
            Message::Event(api) => self.standby.seen = api,
        }
    }

    fn run_primary(&mut self) {
        if self.step >= self.agent_frozen_until && self.step.is_multiple_of(10) {
            let now = self.primary_clock();
            self.send(Path::PrimaryToStandby, Message::Heartbeat(now));
            self.send(Path::PrimaryToApi, Message::Read(now));
            if !self.is_open(Path::PrimaryToApi) || !self.is_open(Path::ApiToPrimary) {
                self.lease.note_reading(now, now, Reading::Failed);
            }
        }
        if self.lease.is_valid(self.primary_clock()) {
            self.last_valid = self.step;
        }
    }

    fn run_standby(&mut self) {
        self.send(Path::StandbyAndApi, Message::Event(self.api));
        let (now, standby) = (STEP * self.step, &mut self.standby);
        let request = standby.seen.seal_asked.map(|number| number.to_string());
        standby.runs |= standby.seen.promoted && standby.sealed.is_some();
        if !standby.runs {
            standby.grantor.note_request(request.as_deref(), now);
            let may_seal = request.is_some_and(|id| standby.grantor.may_seal(&id, now));
            standby.sealed = standby.seen.seal_asked.filter(|_| may_seal);
        }
        let is_late = self.step + 50 < self.standby_heard_until;
        if self.is_open(Path::StandbyAndApi) && !is_late {
            // Its record overrules an object that is behind it.
            self.api.sealed = self.standby.sealed;
            self.api.revoked |= self.standby.runs;
            self.api.promoted = self.standby.runs || self.api.promoted && self.standby.sealed.is_some();
        }
    }
}

/// Returns whether the standby came to run.
fn play(seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World {
        pace: 0.97 + random.f64() * 0.06,
        random,
        step: 0,
        api: Api::default(),
        backups: Vec::new(),
        cut_until: [0; 5],
        under_way: Vec::new(),
        last_event: 0,
        lease: Lease::lasting_until(TERM),
        agent_frozen_until: 0,
        last_valid: 0,
        standby: Standby::default(),
        standby_heard_until: 0,
        went_back_at: 0,
        failovers: 0,
    };
    for step in 0..STEPS {
        world.step = step;
        world.disturb();
        world.control();
        let due: Vec<_> = world.under_way.extract_if(.., |(due, _)| *due <= step).collect();
        due.into_iter().for_each(|(_, message)| world.deliver(message));
        world.run_primary();
        world.run_standby();
        let primary_runs = step <= world.last_valid + 3;
        assert!(
            !(primary_runs && world.standby.runs),
            "seed {seed} has two writers at step {step}"
        );
    }
    world.standby.runs
}

#[test]
fn a_primary_and_its_standby_never_both_run() {
    let promoted = (0..3000).filter(|seed| play(*seed)).count();
    assert!((300..2900).contains(&promoted), "{promoted} histories had a failover");
}

#[test]
fn a_refusal_counts_only_for_the_request_that_began_it() {
    let (mut grantor, later) = (Grantor::default(), Duration::from_secs(100));
    grantor.note_request(Some("first"), Duration::ZERO);
    assert!(grantor.may_seal("first", later) && !grantor.may_seal("second", later));
    grantor.note_request(Some("second"), later);
    assert!(!grantor.may_seal("second", later) && grantor.may_seal("second", later * 2));
}
