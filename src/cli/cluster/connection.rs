//! Connects as kubectl would, and reads the cluster into a cache.

use super::kubeconfig;
use crate::api::names;
use crate::cache::object::name_of;
use crate::cache::{Cache, Kind, Name};
use crate::cli::output::Format;
use crate::config::Settings;
use crate::runtime::{Api, ApiError, Scope};
use crate::types::some_of;
use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use serde_json::{Value, json};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The namespace [default: that of the context]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub cluster: kubeconfig::Flags,
    /// The output format
    #[arg(short, long, global = true, value_enum, default_value_t)]
    pub output: Format,
}

fn namespace(text: &str) -> Result<String, String> {
    let valid = (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if valid {
        Ok(text.into())
    } else {
        Err("a namespace's name has 1 to 63 lower-case letters, digits and hyphens".into())
    }
}

pub struct Connection {
    pub api: Api,
    pub options: Options,
    /// From `-n`, or else from the context.
    pub namespace: String,
}

/// Says what a failed call means to the user.
pub fn explain(error: ApiError, kind: Kind) -> anyhow::Error {
    match error {
        ApiError::NotFound(_) if kind.api_version() == names::API_VERSION => {
            anyhow!("this cluster has no {}: Berth is not installed", kind.qualified())
        }
        ApiError::Forbidden(_) => {
            anyhow::Error::from(error).context("you lack a right that this command needs; ask an admin for it")
        }
        _ => error.into(),
    }
}

/// Fails if something was decided on a kind that the command never read, and that would so have seemed to be empty.
pub fn ensure_loaded(cache: &Cache) -> anyhow::Result<()> {
    let unloaded = some_of(cache.take_unloaded_reads().into_iter().map(Kind::qualified));
    ensure!(
        unloaded.is_empty(),
        "this command needs {unloaded} and did not read them, which is a bug in Berth"
    );
    Ok(())
}

/// These kinds in one namespace, or with an empty name in all.
pub fn scopes(namespace: &str, kinds: &[Kind]) -> Vec<Scope> {
    kinds.iter().map(|kind| Scope::within(*kind, namespace)).collect()
}

impl Connection {
    pub async fn connect(options: Options) -> anyhow::Result<Self> {
        let config = options.cluster.config().await?;
        let namespace = options
            .namespace
            .clone()
            .unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self {
            api: Api::new(config)?.with_timeout(options.cluster.request_timeout),
            options,
            namespace,
        })
    }

    /// The namespace that listings are limited to. Empty with `-A`.
    pub fn within(&self) -> &str {
        if self.options.all_namespaces {
            ""
        } else {
            &self.namespace
        }
    }

    async fn list(&self, scope: &Scope, take: impl FnMut(Value)) -> anyhow::Result<()> {
        let listed = self.api.list(scope, take).await;
        listed.map(drop).map_err(|error| explain(error, scope.kind))
    }

    pub async fn objects(&self, scope: &Scope) -> anyhow::Result<Vec<Value>> {
        let mut all = Vec::new();
        self.list(scope, |object| all.push(object)).await?;
        Ok(all)
    }

    pub async fn find(&self, kind: Kind, name: &Name) -> anyhow::Result<Option<Value>> {
        self.api.get(kind, name).await.map_err(|error| explain(error, kind))
    }

    /// A whole object, or null if there is none.
    pub async fn whole(&self, kind: Kind, name: &Name) -> anyhow::Result<Value> {
        Ok(self.find(kind, name).await?.unwrap_or_default())
    }

    pub async fn load(&self, cache: &mut Cache, scope: &Scope) -> anyhow::Result<()> {
        let take = |object: Value| drop(cache.table_mut(scope.kind).put(&object));
        self.list(scope, take).await?;
        cache.table_mut(scope.kind).set_loaded(true);
        Ok(())
    }

    /// Whether the API server would let this user do something. If it cannot say, the user may as well try.
    pub async fn may(&self, verb: &str, kind: Kind, namespace: &str) -> bool {
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: kind.api_version().split_once('/').map(|(group, _)| group.into()),
            resource: Some(kind.plural().into()),
            namespace: Some(namespace.into()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = json!(SelfSubjectAccessReview {
            spec,
            ..Default::default()
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = self.api.call(http::Method::POST, path, Some(&review)).await;
        !answer.is_ok_and(|review| review["status"]["allowed"] == false)
    }

    /// Loads a kind across the cluster if the user may list it. Someone whose rights end at a namespace gets an answer
    /// with less detail, for which the kind counts as empty. Returns whether it was read.
    pub async fn load_if_allowed(&self, cache: &mut Cache, kind: Kind) -> bool {
        let was_read = self.load(cache, &Scope::all(kind)).await.is_ok();
        cache.table_mut(kind).set_loaded(true);
        was_read
    }

    /// The same for the StatefulSets and Deployments of one namespace, or with an empty name of all.
    pub async fn load_workloads(&self, cache: &mut Cache, namespace: &str) {
        for kind in [Kind::StatefulSet, Kind::AnyDeployment] {
            let _ = self.load(cache, &Scope::within(kind, namespace)).await;
            cache.table_mut(kind).set_loaded(true);
        }
    }

    pub async fn cache(&self, scopes: &[Scope]) -> anyhow::Result<Cache> {
        let mut cache = Cache::new(Settings::default());
        for scope in scopes {
            self.load(&mut cache, scope).await?;
        }
        Ok(cache)
    }

    /// Reads these kinds in the command's namespace.
    pub async fn cache_here(&self, kinds: &[Kind]) -> anyhow::Result<Cache> {
        self.cache(&scopes(&self.namespace, kinds)).await
    }

    /// The namespace that Berth runs in, if it does.
    pub async fn home(&self) -> anyhow::Result<Option<String>> {
        // Anyone can label an object in their own namespace, but only an admin can make this one.
        let binding = self.whole(Kind::Validating, &Name::of(names::WEBHOOK)).await?;
        if let Some(namespace) = binding["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str() {
            return Ok(Some(namespace.into()));
        }
        let agents = self
            .objects(&Scope::all(Kind::DaemonSet).labelled(names::APP_SELECTOR))
            .await?;
        let all = agents.iter().map(name_of);
        let agents: Vec<Name> = all.filter(|name| name.name() == names::AGENT).collect();
        match agents.as_slice() {
            [] => Ok(None),
            [only] => Ok(Some(only.namespace().into())),
            _ => bail!(
                "several namespaces have a DaemonSet {}, and Berth is one to a cluster",
                names::AGENT
            ),
        }
    }

    /// A cache that can tell whether a store is present.
    pub async fn cache_with_stores(&self, scopes: &[Scope]) -> anyhow::Result<Cache> {
        let mut cache = self
            .cache(&[scopes, &[Scope::all(Kind::Store), Scope::all(Kind::Node)]].concat())
            .await?;
        if let Some(home) = self.home().await? {
            self.load(&mut cache, &Scope::within(Kind::Lease, &home)).await?;
            cache.settings.namespace = home;
        } else {
            // No agent runs, so none has a report.
            cache.table_mut(Kind::Lease).set_loaded(true);
        }
        Ok(cache)
    }
}
