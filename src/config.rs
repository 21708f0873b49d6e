//! What the chart tells the controller and the agents, as JSON in one environment variable.

use crate::types::{Bytes, Delay, Labels};
use k8s_openapi::api::core::v1;
use serde::Deserialize;

pub const METRICS_PORT: u16 = 8080;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub namespace: String,
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<v1::LocalObjectReference>,
    pub stores: Vec<StoreSettings>,
    pub kubelet_dir: String,
    pub usage_interval: Delay,
    pub orphans_keep_for: Delay,
    pub trust_namespace_names: bool,
    pub wait_for_agents: Delay,
    /// The value of Berth's PriorityClass.
    pub priority: i64,
    pub release_after_idle: Delay,
    pub fallback_after: Delay,
    pub evict_intruders: bool,
    pub stand_down_after: Delay,
    pub certificate_lifetime: Delay,
    pub tenants_may_purge: bool,
    /// The longest delay that a volume can newly be given.
    pub max_keep_for: Delay,
    pub webhook_port: u16,
    pub controller_metrics_port: u16,
    pub reservations_enabled: bool,
    /// Whether autoscalers are told to leave nodes with data or Reservations alone.
    pub protect_nodes: bool,
    pub capacity_tracking: bool,
    /// Absent where the cluster assigns one.
    pub holder_user: Option<i64>,
    pub holder_labels: Labels,
    pub holder_annotations: Labels,
    /// Those that the image runs on. Empty stands for any.
    pub architectures: Vec<String>,
    /// Whether a volume sheds the `noexec` of its store's mount.
    pub allow_exec: bool,
    /// Whether a new volume that names no backend is a Quota on a store that enforces one.
    pub hard_limits: bool,
    /// Whether the metrics port speaks TLS, and `/metrics` asks for a token.
    pub authenticate_metrics: bool,
    pub backups: BackupSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupSettings {
    /// It has restic.
    pub image: String,
    /// How many backups run at once on a node, and in the cluster.
    pub per_node: usize,
    pub at_once: usize,
    pub resources: v1::ResourceRequirements,
    /// For the Jobs that can run on any node.
    pub node_selector: Labels,
    pub tolerations: Vec<v1::Toleration>,
    pub pod_labels: Labels,
    pub pod_annotations: Labels,
}

impl Default for BackupSettings {
    fn default() -> Self {
        Self {
            image: String::new(),
            per_node: 2,
            at_once: 20,
            resources: v1::ResourceRequirements::default(),
            node_selector: Labels::new(),
            tolerations: Vec::new(),
            pod_labels: Labels::new(),
            pod_annotations: Labels::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct StoreSettings {
    pub path: String,
    pub class: String,
    pub capacity: Option<Bytes>,
    pub node_selector: Labels,
    pub require_mount: bool,
    /// The share of the filesystem that is never promised. Absent, it depends on whether the kubelet uses it too.
    pub keep_free_percent: Option<u8>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "berth-system".into(),
            image: String::new(),
            image_pull_policy: "IfNotPresent".into(),
            image_pull_secrets: Vec::new(),
            stores: Vec::new(),
            kubelet_dir: "/var/lib/kubelet".into(),
            usage_interval: Delay::Seconds(60),
            orphans_keep_for: Delay::Seconds(7 * 86_400),
            trust_namespace_names: false,
            wait_for_agents: Delay::Seconds(300),
            priority: 100_000_000,
            release_after_idle: Delay::Seconds(600),
            fallback_after: Delay::Seconds(180),
            evict_intruders: true,
            stand_down_after: Delay::Seconds(30),
            certificate_lifetime: Delay::Seconds(365 * 86_400),
            tenants_may_purge: true,
            max_keep_for: Delay::Forever,
            webhook_port: 8443,
            controller_metrics_port: METRICS_PORT,
            reservations_enabled: true,
            protect_nodes: true,
            capacity_tracking: true,
            holder_user: Some(65532),
            holder_labels: Labels::new(),
            holder_annotations: Labels::new(),
            architectures: Vec::new(),
            allow_exec: false,
            hard_limits: true,
            authenticate_metrics: true,
            backups: BackupSettings::default(),
        }
    }
}

impl Settings {
    pub const VARIABLE: &str = "BERTH_SETTINGS";

    pub fn parse(json: &str) -> Result<Box<Self>, serde_json::Error> {
        serde_json::from_str(json)
    }

    /// The webhooks skip these namespaces, so that a cold cluster and Berth itself can always start.
    pub fn is_exempt(&self, namespace: &str) -> bool {
        namespace == "kube-system" || namespace == self.namespace
    }
}

/// What the controller and the agent are started with.
#[derive(clap::Args)]
pub struct Options {
    /// The chart's values, as JSON
    #[arg(long, env = Settings::VARIABLE, value_parser = Settings::parse, hide_env_values = true)]
    pub settings: Box<Settings>,
    /// error, warn, info or debug
    #[arg(long, env = "BERTH_LOG", default_value = "info")]
    pub log: tracing::Level,
    /// Log one JSON object a line
    #[arg(long, env = "BERTH_LOG_JSON")]
    pub log_json: bool,
}
