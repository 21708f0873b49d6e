//! The webhooks' self-signed certificate, which the leader makes and renews in a Secret.
//!
//! Renewal leaves no gap: the webhooks trust the previous certificate and the new one, and replicas serve the previous
//! one until the API server has had time to learn of the new.
//!
//! Reads: the Secret and both webhook configurations.
//! Writes: the Secret, each webhook's `caBundle`, and the guard's path.
//! Keeps true: the API server trusts whichever certificate a replica shows.

use super::Webhooks;
use crate::api::names;
use crate::cache::object::items;
use crate::cache::{Cache, Meta, Name};
use crate::runtime::Plan;
use crate::types::{Delay, VolumeId, digest};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;

const CURRENT: &str = "current.json";
const PREVIOUS: &str = "previous.json";
/// The API server shows no certificate to a webhook, so it is known by this word in the guard's path. Only those who
/// may read the webhook configuration can learn it.
const TOKEN: &str = "guard-token";
const SETTLING: SignedDuration = SignedDuration::from_secs(3);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);
const SHORTEST_LIFE: Delay = Delay::Seconds(15);

#[derive(Serialize, Deserialize)]
struct Pair {
    certificate: String,
    key: String,
    host: String,
    issued: Timestamp,
    expires: Timestamp,
}

pub fn host(cache: &Cache) -> String {
    format!("{}.{}.svc", names::WEBHOOK, cache.settings.namespace)
}

pub fn guard_path(cache: &Cache) -> Option<String> {
    let stored = cache.secrets.get(cache.own(names::WEBHOOK))?.0["data"][TOKEN].as_str()?;
    Some(format!("/guard/{}", digest(&[stored], 32)))
}

pub fn is_guard_token(cache: &Cache, token: &str) -> bool {
    let given = format!("/guard/{token}");
    let is_equal = |path: String| verify_slices_are_equal(path.as_bytes(), given.as_bytes()).is_ok();
    guard_path(cache).is_some_and(is_equal)
}

fn lifetime(cache: &Cache) -> Delay {
    cache.settings.certificate_lifetime.max(SHORTEST_LIFE)
}

impl Pair {
    fn stored(cache: &Cache, entry: &str) -> Option<Self> {
        let encoded = cache.secrets.get(cache.own(names::WEBHOOK))?.0["data"][entry].as_str()?;
        serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?)
            .ok()
            .filter(|pair: &Self| pair.host == host(cache))
    }

    fn issue(cache: &Cache, now: Timestamp) -> Result<Self, rcgen::Error> {
        let expires = lifetime(cache).after(now).unwrap_or(Timestamp::MAX);
        let mut params = rcgen::CertificateParams::new([host(cache)])?;
        params.not_before = std::time::SystemTime::from(now - CLOCK_SKEW).into();
        params.not_after = std::time::SystemTime::from(expires).into();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("berth {}", now.as_second()));
        let key = rcgen::KeyPair::generate()?;
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            host: host(cache),
            issued: now,
            expires,
        })
    }

    fn renewal(&self, cache: &Cache) -> Timestamp {
        let end = lifetime(cache)
            .after(self.issued)
            .map_or(self.expires, |end| end.min(self.expires));
        self.issued + end.duration_since(self.issued) / 3 * 2
    }

    fn encoded(&self) -> String {
        BASE64_STANDARD.encode(json!(self).to_string())
    }

    fn der(&self) -> Option<CertificateDer<'static>> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()
    }

    fn usable(&self) -> Option<CertifiedKey> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok()?;
        CertifiedKey::from_der(vec![self.der()?], key, &rustls::crypto::aws_lc_rs::default_provider()).ok()
    }
}

fn pairs(cache: &Cache) -> impl Iterator<Item = Pair> {
    [CURRENT, PREVIOUS]
        .into_iter()
        .filter_map(|entry| Pair::stored(cache, entry))
}

/// The certificates that a replica may show, in DER.
pub fn trusted(cache: &Cache) -> Vec<Vec<u8>> {
    pairs(cache).filter_map(|pair| Some(pair.der()?.to_vec())).collect()
}

/// The webhook configurations that do not trust the stored certificates yet, each with its webhooks as they should be.
pub fn outdated(cache: &Cache) -> impl Iterator<Item = (&Meta, Vec<Value>)> {
    let bundle = BASE64_STANDARD.encode(pairs(cache).map(|pair| pair.certificate).collect::<String>());
    let configurations = [cache.mutating.get(names::WEBHOOK), cache.validating.get(names::WEBHOOK)];
    configurations.into_iter().flatten().filter_map(move |configuration| {
        let mut webhooks = items(&configuration.0["webhooks"]).to_vec();
        for webhook in &mut webhooks {
            webhook["clientConfig"]["caBundle"] = json!(bundle);
            if webhook["name"] == names::GUARD_WEBHOOK
                && let Some(path) = guard_path(cache)
            {
                webhook["clientConfig"]["service"]["path"] = json!(path);
            }
        }
        (webhooks != items(&configuration.0["webhooks"])).then_some((&configuration.meta, webhooks))
    })
}

pub fn reconcile(cache: &Cache, name: &Name, plan: &mut Plan) {
    let Some(secret) = cache.secrets.get(name) else { return };
    if guard_path(cache).is_none()
        && let Ok(word) = VolumeId::random()
    {
        return plan.patch(
            &secret.meta,
            json!({"data": {TOKEN: BASE64_STANDARD.encode(word.as_str())}}),
        );
    }
    let current = Pair::stored(cache, CURRENT).filter(|pair| pair.usable().is_some());
    if current
        .as_ref()
        .is_some_and(|pair| !plan.due(Some(pair.renewal(cache))))
    {
        return outdated(cache).for_each(|(meta, webhooks)| plan.patch(meta, json!({"webhooks": webhooks})));
    }
    match Pair::issue(cache, plan.now) {
        Ok(new) => plan.patch(
            &secret.meta,
            json!({"data": {CURRENT: new.encoded(), PREVIOUS: current.map(|old| old.encoded())}}),
        ),
        Err(error) => tracing::error!(%error, "cannot make a certificate"),
    }
}

pub struct Resolver(pub Arc<Webhooks>);

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Resolver")
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.certificates.current(&self.0.runtime.state().cache)
    }
}

/// The last certificate that could be served. It stays in use while the Secret is empty or gone.
#[derive(Default)]
pub struct Serving(Mutex<Option<(String, Arc<CertifiedKey>)>>);

impl Serving {
    pub fn current(&self, cache: &Cache) -> Option<Arc<CertifiedKey>> {
        let (now, mut last) = (Timestamp::now(), self.0.lock());
        let known = |pair: &Pair| now > pair.issued + SETTLING && outdated(cache).next().is_none();
        let previous = || Pair::stored(cache, PREVIOUS).filter(|pair| now < pair.expires);
        let chosen =
            Pair::stored(cache, CURRENT).map(|pair| if known(&pair) { pair } else { previous().unwrap_or(pair) });
        if let Some(pair) = chosen.filter(|pair| last.as_ref().is_none_or(|(served, _)| *served != pair.certificate)) {
            *last = pair
                .usable()
                .map(|key| (pair.certificate, Arc::new(key)))
                .or(last.take());
        }
        last.as_ref().map(|(_, key)| key.clone())
    }
}
