//! One process's real `State`, fed by watches that lag behind the server. Each kind lags by itself.

use crate::api::Server;
use berth::cache::Kind;
use berth::runtime::{ApiError, State, Write};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub struct Watches {
    pub state: State,
    seen: BTreeMap<Kind, usize>,
    /// The server's count of rewinds at the last list. Absent before the first.
    listed_at: Option<u32>,
}

impl Watches {
    pub fn new(state: State) -> Self {
        Self {
            state,
            seen: BTreeMap::new(),
            listed_at: None,
        }
    }

    /// Lists everything, as after a start or a broken watch.
    pub fn list(&mut self, server: &Server) {
        for kind in self.state.watched_kinds().collect::<Vec<_>>() {
            let mut names = BTreeSet::new();
            for ((_, name), object) in server.state.objects.iter().filter(|(key, _)| key.0 == kind) {
                names.insert(name.clone());
                self.state.listed(kind, object, server.now);
            }
            self.state.end_list(kind, &names, server.state.revision, server.now);
            self.seen.insert(kind, server.log.get(&kind).map_or(0, Vec::len));
        }
        self.listed_at = Some(server.rewinds);
    }

    /// Takes in each kind's events, but for as many of the latest as `lag` says.
    pub fn follow(&mut self, server: &Server, mut lag: impl FnMut(Kind) -> usize) {
        if self.listed_at != Some(server.rewinds) {
            self.list(server);
        }
        for (kind, events) in &server.log {
            let Some(seen) = self.seen.get_mut(kind) else { continue };
            let end = events.len().saturating_sub(lag(*kind));
            for (object, gone) in events.get(*seen..end).unwrap_or_default() {
                self.state.observe(*kind, object, *gone, server.now);
            }
            *seen = end.max(*seen);
        }
    }

    pub fn send(&mut self, server: &mut Server, write: &Write) -> Result<Value, ApiError> {
        let answer = server.write(write)?;
        self.state.learn(write.target().0, &answer, server.now);
        Ok(answer)
    }
}
