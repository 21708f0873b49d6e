//! What a volume, a claim or its class asks for against the loss of its node.

use crate::api::{Destination, OnNodeLoss, Reason, StandbySpec, names};
use crate::cache::Cache;
use crate::domain::request::{self, Request};
use crate::domain::setting::Setting;
use crate::runtime::ReadyCondition;
use crate::types::Delay;
use std::ops::RangeInclusive;

const DEFAULT_EVERY: Delay = Delay::Seconds(10);
const EVERY: RangeInclusive<Delay> = Delay::Seconds(1)..=Delay::Seconds(86_400);
/// A kubelet shows that it is alive only every 10 s.
pub const SHORTEST_SILENCE: Delay = Delay::Seconds(15);
const SILENCE: RangeInclusive<Delay> = SHORTEST_SILENCE..=Delay::Seconds(30 * 86_400);
const BEFORE_STARTING_AFRESH: Delay = Delay::Seconds(600);

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub standby: Option<StandbyPolicy>,
    pub on_node_loss: OnNodeLoss,
    pub node_loss_after: Delay,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StandbyPolicy {
    pub every: Delay,
    pub to: Destination,
}

fn within(range: RangeInclusive<Delay>, text: &str) -> Result<Delay, String> {
    match text.trim().parse::<Delay>() {
        Ok(delay) if range.contains(&delay) => Ok(delay),
        Ok(_) => Err(format!("it must be from {} to {}", range.start(), range.end())),
        Err(error) => Err(error.to_string()),
    }
}

impl Policy {
    pub fn of(cache: &Cache, request: &Request) -> Result<Self, ReadyCondition> {
        let of_volume = cache
            .volumes
            .get(request.name())
            .filter(|_| request.own_claim().is_none());
        let (spec, every, on_node_loss, after) = match of_volume.map(|volume| &volume.spec) {
            Some(spec) => {
                let every = spec.standby.as_ref().and_then(|standby| standby.every.as_deref());
                let every = Setting::given("spec.standby.every", every);
                let after = Setting::given("spec.nodeLossAfter", spec.node_loss_after.as_deref());
                (spec.standby.clone(), every, spec.on_node_loss, after)
            }
            None => {
                let choice = Setting::of_claim(request, names::ON_NODE_LOSS, "onNodeLoss");
                (
                    None,
                    Setting::of_claim(request, names::STANDBY_EVERY, "standbyEvery"),
                    choice.map(|it| it.parse(request::variant)).transpose()?,
                    Setting::of_claim(request, names::NODE_LOSS_AFTER, "nodeLossAfter"),
                )
            }
        };
        let is_off = request.ephemeral || every.as_ref().is_some_and(Setting::is_never);
        let on_node_loss = match on_node_loss.unwrap_or_default() {
            OnNodeLoss::Standby if is_off => OnNodeLoss::Wait,
            other => other,
        };
        let is_on = !is_off && (spec.is_some() || every.is_some() || on_node_loss == OnNodeLoss::Standby);
        let mut standby = None;
        if is_on {
            let StandbySpec {
                node_selector,
                store_class,
                ..
            } = spec.unwrap_or_default();
            standby = Some(StandbyPolicy {
                every: every.map_or(Ok(DEFAULT_EVERY), |it| it.parse(|text| within(EVERY, text)))?,
                to: Destination {
                    node_selector,
                    store_class,
                    ..Destination::default()
                },
            });
        }
        if standby.is_some() && matches!(on_node_loss, OnNodeLoss::Backup | OnNodeLoss::Empty) {
            let start = if on_node_loss == OnNodeLoss::Empty {
                "empty"
            } else {
                "from a backup"
            };
            return Err(Reason::InvalidSpec.because(format!(
                "it has a standby, and would start {start} when its node is lost; set onNodeLoss to Standby or Wait, or take \
                 the standby away"
            )));
        }
        let default = match on_node_loss {
            OnNodeLoss::Backup | OnNodeLoss::Empty => BEFORE_STARTING_AFRESH,
            OnNodeLoss::Wait | OnNodeLoss::Standby => SHORTEST_SILENCE,
        };
        Ok(Self {
            standby,
            on_node_loss,
            node_loss_after: after.map_or(Ok(default), |it| it.parse(|text| within(SILENCE, text)))?,
        })
    }

    /// Volumes that run together fail over together, so the most careful wish of each holds for all.
    pub fn of_all<'r>(cache: &Cache, requests: impl Iterator<Item = &'r Request<'r>>) -> Result<Self, ReadyCondition> {
        let all: Vec<Self> = requests.map(|it| Self::of(cache, it)).collect::<Result<_, _>>()?;
        let asking = |choice: OnNodeLoss| all.iter().filter(move |it| it.on_node_loss == choice);
        let on_node_loss = match (asking(OnNodeLoss::Standby).count(), asking(OnNodeLoss::Empty).count()) {
            (1.., _) => OnNodeLoss::Standby,
            _ if asking(OnNodeLoss::Backup).count() > 0 && all.iter().all(|it| it.standby.is_none()) => {
                OnNodeLoss::Backup
            }
            (0, count) if count == all.len() && count > 0 => OnNodeLoss::Empty,
            _ => OnNodeLoss::Wait,
        };
        let standbys = all.iter().filter_map(|it| it.standby.clone());
        let longest = asking(on_node_loss).map(|it| it.node_loss_after).max();
        Ok(Self {
            standby: standbys.reduce(|one, other| StandbyPolicy {
                every: one.every.min(other.every),
                to: if one.to.is_empty() { other.to } else { one.to },
            }),
            on_node_loss,
            node_loss_after: longest.unwrap_or(SHORTEST_SILENCE),
        })
    }
}
