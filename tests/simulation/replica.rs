//! A controller that leads: the real queue, locks and reconcilers, with several plans under way at once.

use crate::api::Server;
use crate::cluster::Trouble;
use crate::oracle::Failure;
use crate::watches::Watches;
use berth::cache::Key;
use berth::controller::dispatch::{self, InFlight};
use berth::runtime::{Execution, Plan, Registry};
use fastrand::Rng;
use jiff::Timestamp;
use std::sync::Arc;

const WORKERS: usize = 6;
/// A turn that takes more steps than this never ends by itself.
const MOST_STEPS: u32 = 5000;

struct Running {
    key: Key,
    execution: Execution,
    in_flight: InFlight,
}

pub struct Replica {
    pub watches: Watches,
    registry: Arc<Registry>,
    running: Vec<Running>,
}

impl Replica {
    pub fn start(server: &Server) -> Self {
        let settings = server.truth.settings.clone();
        let registry = Arc::new(berth::controller::registry(&settings));
        let mut watches = Watches::new(berth::controller::initial_state(settings, &registry));
        watches.list(server);
        watches.state.set_active(true);
        Self {
            watches,
            registry,
            running: Vec::new(),
        }
    }

    /// Works until the queue is empty, with the writes of its plans in any order. A turn that pauses leaves plans half
    /// done while users, agents and Kubernetes act.
    pub fn turn(&mut self, server: &mut Server, trouble: Trouble, random: &mut Rng) {
        self.watches.follow(server, |_| trouble.lag(random));
        for step in 0..trouble.pauses_after.unwrap_or(MOST_STEPS) {
            if trouble.dies_after == Some(step) {
                *self = Self::start(server);
                return;
            }
            let may_begin = self.running.len() < WORKERS && (self.running.is_empty() || random.bool());
            if may_begin && self.begin(server) {
                continue;
            }
            if self.running.is_empty() {
                return;
            }
            self.advance(random.usize(..self.running.len()), server);
            if random.u8(..4) == 0 {
                self.watches.follow(server, |_| trouble.lag(random));
            }
        }
    }

    /// Returns whether the queue had a key.
    fn begin(&mut self, server: &Server) -> bool {
        let state = &mut self.watches.state;
        let Ok(key) = state.start(server.now) else { return false };
        match dispatch::begin(state, &self.registry, &key, server.now) {
            Some((plan, in_flight)) if plan.is_empty() => {
                in_flight.end(state, &Ok(()), server.now);
                state.queue.finish(&key, false, server.now);
            }
            Some((plan, in_flight)) => self.running.push(Running {
                key,
                execution: Execution::new(plan),
                in_flight,
            }),
            None => state.queue.finish(&key, false, server.now),
        }
        true
    }

    fn advance(&mut self, at: usize, server: &mut Server) {
        if let Some(write) = self.running[at].execution.next_write() {
            let answer = self.watches.send(server, &write);
            dispatch::note_answer(&mut self.watches.state, &write, &answer, server.now);
            return self.running[at].execution.answer(&write, answer);
        }
        let Running {
            key,
            execution,
            in_flight,
        } = self.running.swap_remove(at);
        let result = execution.outcome();
        in_flight.end(&mut self.watches.state, &result, server.now);
        self.watches.state.queue.finish(&key, result.is_err(), server.now);
    }

    /// At rest, no object may have work that the queue does not know of.
    pub fn check_no_wake_up_was_lost(&self, now: Timestamp) -> Result<(), Failure> {
        let state = &self.watches.state;
        for kind in self.registry.kinds() {
            for key in state.cache.table(kind).names().into_iter().map(|name| (kind, name)) {
                if !self.registry.concerns(&state.cache, &key) || state.queue.is_scheduled(&key) {
                    continue;
                }
                let mut plan = Plan::new(now);
                self.registry.reconcile(&state.cache, &key, &mut plan);
                if !plan.is_empty() || plan.debounced {
                    return Err(format!("a wake-up of {key:?} was lost: {plan:?}"));
                }
            }
        }
        Ok(())
    }
}
