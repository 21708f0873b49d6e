//! StatefulSets and Deployments, whose templates tell what their pods will need while they have none.

use serde_json::Value;

use super::object::{Body, Meta, Object, Parsed, items, labels, text};
use super::pod::PodBody;
use crate::types::Labels;

pub type Workload = Object<WorkloadBody>;

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadBody {
    /// Absent if its pods use no claim.
    pub template: Option<Box<Template>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub labels: Labels,
    /// Its claims are those that all the pods share.
    pub pod: PodBody,
    /// The names of a StatefulSet's volumeClaimTemplates.
    pub claim_templates: Vec<String>,
}

impl Body for WorkloadBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        meta.annotations = Labels::new();
        meta.labels = Labels::new();
        let template = &json["spec"]["template"];
        let claim_templates: Vec<String> = items(&json["spec"]["volumeClaimTemplates"])
            .iter()
            .map(|claim| text(&claim["metadata"]["name"]))
            .collect();
        let mut pod = PodBody::parse(template, &mut meta.clone())?;
        let lasting = pod.claims.iter().filter(|claim| !pod.ephemeral_claims.contains(claim));
        pod.claims = lasting.cloned().collect();
        if pod.claims.is_empty() && claim_templates.is_empty() {
            return Ok(Self { template: None });
        }
        let template = Template {
            labels: labels(&template["metadata"]["labels"]),
            pod,
            claim_templates,
        };
        Ok(Self {
            template: Some(Box::new(template)),
        })
    }
}
