//! Connections between agents. The one with the copy connects, and the one with the source sends.
//!
//! A connection opens with the two IDs in the clear. From them the sender finds the request, and from that the one node
//! that may ask. One for heartbeats opens with `HEARTBEATS` and the caller's node. TLS follows, in which each side
//! trusts only the certificate in the Lease of the other's node.

mod tls;

pub use tls::{Identity, Stream};

use super::Agent;
use super::copy::rounds::Rounds;
use crate::api::{Endpoint, names};
use crate::cache::object::{Body, Object};
use crate::cache::{Kind, LeaseBody, Name};
use crate::types::VolumeId;
use rustix::net::sockopt;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const PORT: u16 = 8444;
/// Each has a thread.
const MOST_CONNECTIONS: usize = 1024;
/// Until the other side has proved who it is.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// A sync can keep either side silent for minutes, so it is the kernel that tells a dead peer from a slow one.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const DEAD_AFTER: Duration = Duration::from_secs(60);
const ID_LENGTH: usize = 24;
const HEARTBEATS: &[u8; ID_LENGTH] = b"heartbeats of the node: ";
/// How long the API server has to give an address that was known before. Leases are renewed without it.
const KNOWN_ENDPOINT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Connection {
    pub stream: Stream,
    /// The one under it.
    pub socket: TcpStream,
}

fn prepare(tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(GREETING_TIMEOUT))?;
    sockopt::set_socket_keepalive(tcp, true)?;
    sockopt::set_tcp_keepidle(tcp, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(tcp, PROBE_INTERVAL)?;
    Ok(sockopt::set_tcp_user_timeout(tcp, DEAD_AFTER.as_millis() as u32)?)
}

fn read_bytes<const N: usize>(mut tcp: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    tcp.read_exact(&mut bytes).map(|()| bytes)
}

fn parse_id(bytes: [u8; ID_LENGTH]) -> io::Result<VolumeId> {
    String::from_utf8_lossy(&bytes).parse().map_err(io::Error::other)
}

/// Its length comes first.
fn read_node(mut tcp: &TcpStream) -> io::Result<String> {
    let [length] = read_bytes(tcp)?;
    let mut name = vec![0; length.into()];
    tcp.read_exact(&mut name)?;
    String::from_utf8(name).map_err(io::Error::other)
}

impl Agent {
    pub async fn serve_transfers(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut listener = TcpListener::bind((self.identity.endpoint.address, PORT)).await?;
        let turns = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let turn = turns.clone().acquire_owned().await?;
            let (tcp, peer) = axum::serve::Listener::accept(&mut listener).await;
            let agent = self.clone();
            let tcp = tcp.into_std();
            // A standby's lasts for ever, so it must not take a thread from the disk work.
            let _ = std::thread::Builder::new().spawn(move || {
                let _turn = turn;
                if let Err(error) = tcp.and_then(|tcp| agent.answer(tcp)) {
                    tracing::info!(%peer, %error, "a connection from another agent has ended");
                }
            });
        }
    }

    fn answer(&self, tcp: TcpStream) -> io::Result<()> {
        tcp.set_nonblocking(false)?;
        prepare(&tcp)?;
        let opening = read_bytes(&tcp)?;
        if opening == *HEARTBEATS {
            let node = read_node(&tcp)?;
            if !self.follows(&node) {
                return Err(io::Error::other("no standby here has its primary on that node"));
            }
            return self.answer_heartbeats(&node, self.accept(tcp, &node)?);
        }
        let (source, copy) = (parse_id(opening)?, parse_id(read_bytes(&tcp)?)?);
        if let Some(mut rounds) = Rounds::open(self, &source, &copy) {
            let connection = self.accept(tcp, &rounds.node)?;
            return rounds.run(connection);
        }
        let session = super::copy::send::Session::open(self, source, copy)?;
        session.run(self.accept(tcp, &session.peer_node)?.stream)
    }

    fn accept(&self, tcp: TcpStream, node: &str) -> io::Result<Connection> {
        Ok(Connection {
            socket: tcp.try_clone()?,
            stream: self.identity.accept(tcp, &self.endpoint_of(node)?)?,
        })
    }

    /// Connects to the agent that has a copy's source.
    pub fn connect(&self, node: &str, source: &VolumeId, copy: &VolumeId) -> io::Result<Connection> {
        self.open_with(node, format!("{source}{copy}").as_bytes())
    }

    pub fn connect_for_heartbeats(&self, node: &str) -> io::Result<Connection> {
        let length = u8::try_from(self.node.len()).map_err(io::Error::other)?;
        self.open_with(node, &[HEARTBEATS.as_slice(), &[length], self.node.as_bytes()].concat())
    }

    fn open_with(&self, node: &str, opening: &[u8]) -> io::Result<Connection> {
        let peer = self.endpoint_of(node)?;
        let mut tcp = TcpStream::connect_timeout(&SocketAddr::new(peer.address, PORT), GREETING_TIMEOUT)?;
        prepare(&tcp)?;
        tcp.write_all(opening)?;
        Ok(Connection {
            socket: tcp.try_clone()?,
            stream: self.identity.connect(tcp, &peer)?,
        })
    }

    /// Blocks the thread while it asks the API server. An agent watches only its own node's objects.
    pub fn fetch<B: Body>(&self, kind: Kind, name: &Name) -> io::Result<Object<B>> {
        let found = self
            .tasks
            .block_on(self.runtime.api.get(kind, name))
            .map_err(io::Error::other)?;
        let found = found.ok_or_else(|| io::Error::other(format!("there is no {} {name}", kind.name())))?;
        Ok(Object::parse(kind, &found)?)
    }

    fn endpoint_of(&self, node: &str) -> io::Result<Endpoint> {
        let name = Name::new(&self.settings.namespace, &names::agent_lease(node));
        let known = self.endpoints.lock().get(node).cloned();
        let api = self.runtime.api.clone();
        let api = api.with_timeout(known.is_some().then_some(KNOWN_ENDPOINT_TIMEOUT));
        let lease = match self.tasks.block_on(api.get(Kind::Lease, &name)) {
            Ok(lease) => lease
                .map(|json| Object::<LeaseBody>::parse(Kind::Lease, &json))
                .transpose()?,
            Err(error) => return known.ok_or_else(|| io::Error::other(error)),
        };
        let endpoint = lease.and_then(|lease| lease.body.report?.endpoint);
        let endpoint = endpoint.ok_or_else(|| io::Error::other("it has reported no address"))?;
        self.endpoints.lock().insert(node.into(), endpoint.clone());
        Ok(endpoint)
    }
}
