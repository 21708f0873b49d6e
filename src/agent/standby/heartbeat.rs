//! Renews leases between agents. Each pair of nodes has one connection for that, which no round can hold up.

use super::lease::uptime;
use super::report::Pulse;
use crate::agent::Agent;
use crate::agent::transfer::Connection;
use crate::storage::copy::remote::Wire;
use crate::types::VolumeId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

/// From the primaries' node. The answer says for each pair whether its lease is renewed.
#[derive(Serialize, Deserialize)]
struct Heartbeat {
    sent_at: Timestamp,
    /// Each primary, and its standby.
    pairs: Vec<(VolumeId, VolumeId)>,
}

fn wire(connection: Connection) -> io::Result<Wire<crate::agent::transfer::Stream>> {
    connection.socket.set_read_timeout(Some(TIMEOUT))?;
    connection.socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(Wire::new(connection.stream))
}

impl Agent {
    pub(super) fn tend_heartbeats(self: &Arc<Self>) {
        let mut threads = self.standbys.heartbeats.lock();
        threads.retain(|_, thread| !thread.is_finished());
        for node in self.standbys.leases.peers() {
            if threads.contains_key(&node) {
                continue;
            }
            let (agent, peer) = (self.clone(), node.clone());
            let thread = std::thread::Builder::new().spawn(move || {
                if let Err(error) = agent.send_heartbeats(&peer) {
                    tracing::debug!(peer, %error, "its heartbeats have ended");
                    std::thread::sleep(INTERVAL / 2);
                }
            });
            threads.extend(thread.ok().map(|thread| (node, thread)));
        }
    }

    fn send_heartbeats(&self, node: &str) -> io::Result<()> {
        let mut wire = wire(self.connect_for_heartbeats(node)?)?;
        loop {
            let heartbeat = Heartbeat {
                sent_at: Timestamp::now(),
                pairs: self.standbys.leases.pairs_with(node),
            };
            if heartbeat.pairs.is_empty() {
                return Ok(());
            }
            let asked_at = uptime();
            wire.send(&heartbeat)?;
            let answers: Vec<bool> = wire.receive()?;
            let granted = heartbeat
                .pairs
                .iter()
                .zip(answers)
                .filter(|(_, is_granted)| *is_granted);
            self.standbys
                .leases
                .note_grants(granted.map(|(pair, _)| pair), asked_at);
            std::thread::sleep(INTERVAL);
        }
    }

    /// Whether this node has a standby whose primary is on another.
    pub fn follows(&self, node: &str) -> bool {
        self.standbys.pulses.lock().contains_key(node)
    }

    pub fn answer_heartbeats(&self, node: &str, connection: Connection) -> io::Result<()> {
        let mut wire = wire(connection)?;
        loop {
            let Heartbeat { sent_at, pairs } = wire.receive()?;
            let note = |pulse: &mut Pulse| pulse.note_heartbeat(sent_at, uptime());
            self.standbys.pulses.lock().get_mut(node).map(note);
            let answers: Vec<bool> = {
                let all = self.standbys.following.lock();
                let is_granted = |(primary, standby): &(VolumeId, VolumeId)| {
                    let following = all.get(standby);
                    following.is_some_and(|it| it.open_to.as_ref() == Some(primary) && it.grantor.may_grant())
                };
                pairs.iter().map(is_granted).collect()
            };
            wire.send(&answers)?;
        }
    }
}
