//! The flags with which kubectl chooses a cluster and a user.

use crate::types::{Delay, shell_word};
use anyhow::{Context, anyhow, ensure};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct Flags {
    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig cluster
    #[arg(long, global = true)]
    cluster: Option<String>,
    /// The kubeconfig user
    #[arg(long, global = true)]
    user: Option<String>,
    /// The user to impersonate. With `restore`, put it before the command or write --as-user
    #[arg(long = "as", visible_alias = "as-user", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; it can be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// The address of the API server
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<http::Uri>,
    /// A bearer token for it
    #[arg(long, global = true)]
    token: Option<String>,
    /// The certificate of its authority
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    insecure_skip_tls_verify: Option<bool>,
    /// How long to wait for one request, such as 30s; 0 for no limit [default: 15s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = timeout)]
    pub request_timeout: Option<Duration>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let in_seconds = text.parse().map(Delay::Seconds);
    match in_seconds
        .or_else(|_| text.parse())
        .map_err(|error| error.to_string())?
    {
        Delay::Seconds(seconds @ 1..) => Ok(Duration::from_secs(seconds)),
        _ => Ok(Duration::MAX),
    }
}

impl Flags {
    /// Those that a suggested command needs in order to reach the same cluster as the same user. No secret is among them.
    pub fn repeated(&self) -> String {
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let server = self.server.as_ref().map(http::Uri::to_string);
        let mut flags = String::new();
        for (flag, value) in [
            ("--kubeconfig", &file),
            ("--context", &self.context),
            ("--cluster", &self.cluster),
            ("--user", &self.user),
            ("--server", &server),
        ] {
            if let Some(value) = value {
                flags += &format!(" {flag} '{}'", value.replace('\'', r"'\''"));
            }
        }
        flags
    }

    pub fn impersonation(&self, user_flag: &str) -> String {
        let user = self.as_user.iter().map(|user| (user_flag, user));
        let all = user.chain(self.as_group.iter().map(|group| ("--as-group", group)));
        all.map(|(flag, value)| format!(" {flag} {}", shell_word(value)))
            .collect()
    }

    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        ensure!(
            self.as_user.is_some() || self.as_group.is_empty() && self.as_uid.is_none(),
            "--as-group and --as-uid need --as"
        );
        // These errors repeat their causes in their own text.
        let read = self.read().await.map_err(|error| anyhow!("{error}"));
        let mut config = read.context("cannot use the kubeconfig")?;
        if let Some(server) = &self.server {
            config.cluster_url = server.clone();
        }
        if let Some(file) = &self.certificate_authority {
            let all = CertificateDer::pem_file_iter(file).and_then(|all| all.map(|it| Ok(it?.to_vec())).collect());
            config.root_cert = Some(all.with_context(|| format!("cannot read {}", file.display()))?);
            config.root_cert_file = None;
        }
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        config.accept_invalid_certs = self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        self.override_user(&mut config.auth_info);
        Ok(config)
    }

    async fn read(&self) -> anyhow::Result<kube::Config> {
        let lacks_context =
            |error: &anyhow::Error| matches!(error.downcast_ref(), Some(KubeconfigError::CurrentContextNotSet));
        let names_an_entry = self.context.is_some() || self.cluster.is_some() || self.user.is_some();
        match (self.read_kubeconfig().await, &self.server) {
            (Ok(config), _) => Ok(config),
            (Err(error), _) if names_an_entry => Err(error),
            // As with `--kubeconfig /dev/null`.
            (Err(error), Some(server)) if lacks_context(&error) => Ok(kube::Config::new(server.clone())),
            (Err(error), _) if self.kubeconfig.is_some() => Err(error),
            (Err(_), Some(server)) => Ok(kube::Config::new(server.clone())),
            (Err(error), None) => kube::Config::incluster().map_err(|_| error),
        }
    }

    async fn read_kubeconfig(&self) -> anyhow::Result<kube::Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None => Kubeconfig::read()?,
        };
        // The library would go on without credentials.
        if let Some(user) = &self.user {
            ensure!(
                file.auth_infos.iter().any(|it| it.name == *user),
                "it has no user {user:?}"
            );
        }
        let choice = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        Ok(kube::Config::from_custom_kubeconfig(file, &choice).await?)
    }

    fn override_user(&self, user: &mut AuthInfo) {
        // Credentials from the kubeconfig would otherwise be tried first.
        if self.token.is_some() || self.client_certificate.is_some() {
            *user = AuthInfo {
                token: self.token.clone().map(Into::into),
                client_certificate: self.client_certificate.clone(),
                client_key: self.client_key.clone(),
                ..AuthInfo::default()
            };
        }
        if self.as_user.is_some() {
            user.impersonate.clone_from(&self.as_user);
            user.impersonate_uid.clone_from(&self.as_uid);
            user.impersonate_groups = Some(self.as_group.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;
    use serde_json::{Value, json};

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: Flags,
    }

    /// The context `a` has the cluster and the user of that name, and so has `b`.
    async fn config(words: &str) -> anyhow::Result<kube::Config> {
        let entries =
            |part: &str, body: fn(&str) -> Value| ["a", "b"].map(|name| json!({"name": name, part: body(name)}));
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": entries("context", |name| json!({"cluster": name, "user": name})),
            "clusters": entries("cluster", |name| json!({"server": format!("https://{name}")})),
            "users": entries("user", |name| json!({"token": name})),
        });
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(file.path(), kubeconfig.to_string())?;
        let start = ["berth", "--kubeconfig", file.path().to_str().unwrap()];
        let command = Command::try_parse_from(start.into_iter().chain(words.split_whitespace()))?;
        command.flags.config().await
    }

    #[tokio::test]
    async fn flags_choose_the_server_and_the_user_as_kubectls_do() {
        for (words, server, user) in [
            ("", "a", json!({"token": "a"})),
            ("--context b", "b", json!({"token": "b"})),
            ("--cluster b", "b", json!({"token": "a"})),
            ("--user b", "a", json!({"token": "b"})),
            ("-s https://c --token c", "c", json!({"token": "c"})),
            (
                "--client-certificate c.pem --client-key c.key",
                "a",
                json!({"client-certificate": "c.pem", "client-key": "c.key"}),
            ),
            (
                "--as eve --as-uid 7 --as-group x --as-group y",
                "a",
                json!({"token": "a", "as": "eve", "as-uid": "7", "as-groups": ["x", "y"]}),
            ),
        ] {
            let config = config(words).await.unwrap();
            assert_eq!(config.cluster_url.host(), Some(server), "{words}");
            assert_eq!(json!(config.auth_info), user, "{words}");
        }
    }

    #[tokio::test]
    async fn the_servers_certificate_is_checked_unless_a_flag_says_not() {
        for (words, is_checked, name) in [
            ("--tls-server-name api", true, Some("api")),
            ("--insecure-skip-tls-verify", false, None),
            ("--insecure-skip-tls-verify=false", true, None),
        ] {
            let config = config(words).await.unwrap();
            assert_eq!(!config.accept_invalid_certs, is_checked, "{words}");
            assert_eq!(config.tls_server_name.as_deref(), name, "{words}");
        }
    }

    #[tokio::test]
    async fn a_server_needs_no_context_but_a_kubeconfig_that_is_named_must_be_there() {
        for (words, works) in [
            ("--kubeconfig /dev/null -s https://c", true),
            ("--kubeconfig /dev/null", false),
            ("--kubeconfig /dev/null -s https://c --context a", false),
            ("--kubeconfig /no/such/file -s https://c", false),
        ] {
            let command = Command::parse_from(["berth"].into_iter().chain(words.split_whitespace()));
            assert_eq!(command.flags.config().await.is_ok(), works, "{words}");
        }
    }

    #[tokio::test]
    async fn a_bad_flag_is_named() {
        for (words, part) in [
            ("--as-group x", "need --as"),
            ("--user nobody", "nobody"),
            ("--cluster nowhere", "nowhere"),
            ("--certificate-authority /no/such/file", "/no/such/file"),
            ("--request-timeout soon", "--request-timeout"),
        ] {
            let error = format!("{:#}", config(words).await.unwrap_err());
            assert!(error.contains(part), "{words}: {error}");
        }
    }
}
