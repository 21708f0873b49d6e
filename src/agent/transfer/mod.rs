//! Connections between agents. The one with the copy connects, and the one with the source sends.
//!
//! A connection opens with the two IDs in the clear. From them the sender finds the request, and from that the one node
//! that may ask. TLS follows, in which each side trusts only the certificate in the Lease of the other's node.

mod tls;

pub use tls::{Identity, Stream};

use super::Agent;
use crate::api::{Endpoint, names};
use crate::cache::object::{Body, Object};
use crate::cache::{Kind, LeaseBody, Name, StoredVolume};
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
const MOST_CONNECTIONS: usize = 128;
/// Until the other side has proved who it is.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// A sync can keep either side silent for minutes, so it is the kernel that tells a dead peer from a slow one.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const DEAD_AFTER: Duration = Duration::from_secs(60);
const ID_LENGTH: usize = 24;

fn prepare(tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    tcp.set_read_timeout(Some(GREETING_TIMEOUT))?;
    sockopt::set_socket_keepalive(tcp, true)?;
    sockopt::set_tcp_keepidle(tcp, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(tcp, PROBE_INTERVAL)?;
    Ok(sockopt::set_tcp_user_timeout(tcp, DEAD_AFTER.as_millis() as u32)?)
}

fn read_id(mut tcp: &TcpStream) -> io::Result<VolumeId> {
    let mut id = [0; ID_LENGTH];
    tcp.read_exact(&mut id)?;
    String::from_utf8_lossy(&id).parse().map_err(io::Error::other)
}

impl Agent {
    pub async fn serve_transfers(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut listener = TcpListener::bind((self.identity.endpoint.address, PORT)).await?;
        let turns = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let turn = turns.clone().acquire_owned().await?;
            let (tcp, peer) = axum::serve::Listener::accept(&mut listener).await;
            let agent = self.clone();
            tokio::task::spawn_blocking(move || {
                let _turn = turn;
                if let Err(error) = tcp.into_std().and_then(|tcp| agent.answer(tcp)) {
                    tracing::info!(%peer, %error, "a connection for a transfer has ended");
                }
            });
        }
    }

    fn answer(&self, tcp: TcpStream) -> io::Result<()> {
        tcp.set_nonblocking(false)?;
        prepare(&tcp)?;
        let (source, copy) = (read_id(&tcp)?, read_id(&tcp)?);
        let session = super::copy::send::Session::open(self, source, copy)?;
        let peer = self.endpoint_of(&session.peer_node)?;
        session.run(self.identity.accept(tcp, &peer)?)
    }

    /// Connects to the agent that has a copy's source.
    pub fn connect(&self, source: &StoredVolume, copy: &VolumeId) -> io::Result<Stream> {
        let peer = self.endpoint_of(&source.status.node)?;
        let mut tcp = TcpStream::connect_timeout(&SocketAddr::new(peer.address, PORT), GREETING_TIMEOUT)?;
        prepare(&tcp)?;
        tcp.write_all(format!("{}{copy}", source.id).as_bytes())?;
        self.identity.connect(tcp, &peer)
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
        let report = self.fetch::<LeaseBody>(Kind::Lease, &name)?.body.report;
        report
            .and_then(|report| report.endpoint)
            .ok_or_else(|| io::Error::other("it has reported no address"))
    }
}
