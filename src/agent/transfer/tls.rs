//! An agent's key, and TLS with one known peer. Nothing is signed by an authority, so no secret has to be handed out.

use crate::api::Endpoint;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

/// Every agent's. It is the key that tells them apart.
const NAME: &str = "agent.berth.dev";
const READ_AHEAD: usize = 128 << 10;

pub trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// TLS asks for a few kilobytes at a time.
struct Buffered(BufReader<TcpStream>);

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Identity {
    pub endpoint: Endpoint,
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

fn only(peer: &Endpoint) -> io::Result<RootCertStore> {
    let certificate = CertificateDer::from_pem_slice(peer.certificate.as_bytes()).map_err(io::Error::other)?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate).map_err(io::Error::other)?;
    Ok(roots)
}

fn shake_hands<Side>(connection: &mut rustls::ConnectionCommon<Side>, mut tcp: TcpStream) -> io::Result<Buffered> {
    while connection.is_handshaking() {
        connection.complete_io(&mut tcp)?;
    }
    tcp.set_read_timeout(None)?;
    Ok(Buffered(BufReader::with_capacity(READ_AHEAD, tcp)))
}

impl Identity {
    /// A new one at each start.
    pub fn generate(address: IpAddr) -> Result<Self, rcgen::Error> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        Ok(Self {
            endpoint: Endpoint {
                address,
                certificate: made.cert.pem(),
            },
            certificate: made.cert.der().clone(),
            key: PrivatePkcs8KeyDer::from(made.signing_key.serialize_der()).into(),
        })
    }

    pub fn accept(&self, tcp: TcpStream, peer: &Endpoint) -> io::Result<Stream> {
        let provider = Arc::new(default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(only(peer)?.into(), provider.clone());
        let verifier = verifier.build().map_err(io::Error::other)?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|it| {
                it.with_client_cert_verifier(verifier)
                    .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())
            });
        let mut connection = config
            .and_then(|config| ServerConnection::new(config.into()))
            .map_err(io::Error::other)?;
        let socket = shake_hands(&mut connection, tcp)?;
        Ok(Box::new(StreamOwned::new(connection, socket)))
    }

    pub fn connect(&self, tcp: TcpStream, peer: &Endpoint) -> io::Result<Stream> {
        let (roots, name) = (only(peer)?, ServerName::try_from(NAME).map_err(io::Error::other)?);
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|it| {
                it.with_root_certificates(roots)
                    .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())
            });
        let mut connection = config
            .and_then(|config| ClientConnection::new(config.into(), name))
            .map_err(io::Error::other)?;
        let socket = shake_hands(&mut connection, tcp)?;
        Ok(Box::new(StreamOwned::new(connection, socket)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{Ipv4Addr, TcpListener};

    /// Whether a byte gets from the server to the client, when each expects the peer that it is given.
    fn talks(server: &Identity, server_expects: &Identity, client: &Identity, client_expects: &Identity) -> bool {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                server
                    .accept(listener.accept()?.0, &server_expects.endpoint)?
                    .write_all(b"x")
            });
            client
                .connect(tcp, &client_expects.endpoint)
                .and_then(|mut stream| stream.read_exact(&mut [0]))
                .is_ok()
        })
    }

    #[test]
    fn each_side_talks_only_to_the_agent_that_it_expects() {
        let [sender, receiver, third] = [(); 3].map(|()| Identity::generate(Ipv4Addr::LOCALHOST.into()).unwrap());
        assert!(talks(&sender, &receiver, &receiver, &sender));
        assert!(talks(&sender, &sender, &sender, &sender));
        assert!(!talks(&sender, &receiver, &third, &sender));
        assert!(!talks(&third, &receiver, &receiver, &sender));
    }
}
