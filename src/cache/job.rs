//! Jobs. Only those that run restic keep more than whether they have finished.

use super::object::{Body, Meta, Object, Parsed, condition, nonempty};
use super::{By, Name};
use crate::api::names;
use crate::api::task::{Report, Task, Work};
use crate::types::Labels;
use serde_json::Value;

pub type Job = Object<JobBody>;

#[derive(Clone, Debug, PartialEq)]
pub struct JobBody {
    pub finished: bool,
    /// Anyone can make such a Job, so it counts only in Berth's namespace.
    pub run: Option<Box<Run>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub task: Task,
    /// Absent until its process has started.
    pub report: Option<Report>,
    /// Why Kubernetes gave it up.
    pub failure: Option<String>,
}

impl Body for JobBody {
    fn parse(json: &Value, meta: &mut Meta) -> Parsed<Self> {
        let variable = &json["spec"]["template"]["spec"]["containers"][0]["env"][0];
        let task = variable["value"]
            .as_str()
            .filter(|_| variable["name"] == Task::VARIABLE);
        let run = task.and_then(|task| serde_json::from_str(task).ok()).map(|task| Run {
            task,
            report: meta
                .annotation(names::REPORT)
                .and_then(|it| serde_json::from_str(it).ok()),
            failure: nonempty(&condition(json, "Failed")["message"]),
        });
        meta.annotations = Labels::new();
        meta.labels = Labels::new();
        Ok(Self {
            finished: ["Complete", "Failed"]
                .iter()
                .any(|end| condition(json, end)["status"] == "True"),
            run: run.map(Box::new),
        })
    }

    fn keys(this: &Job) -> Vec<(By, Name)> {
        let Some(run) = &this.run else { return Vec::new() };
        let target = this.meta.name.sibling(&run.task.target);
        match run.task.work {
            Work::BackUp { .. } => vec![(By::Target, target)],
            Work::Rehearse { .. } => vec![(By::Running, target)],
            Work::Restore { .. } | Work::List { .. } | Work::Prune { .. } | Work::Serve { .. } => Vec::new(),
        }
    }
}
