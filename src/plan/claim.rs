//! A user's own claim on one of Berth's StorageClasses.

use super::request::{self, Request};
use super::supply::{self, Supply};
use super::{Plan, pv};
use crate::api::{Reason, names};
use crate::world::{Claim, World};

pub fn decide(world: &World, claim: &Claim, plan: &mut Plan) {
    if claim.made_for.is_some() {
        return check_stray(world, claim, plan);
    }
    if !request::is_class_claim(world, claim) || request::awaits_binder(world, claim) {
        return;
    }
    let request = Request::of_claim(world, claim);
    let verdict = match request {
        _ if claim.meta.deleted.is_some() => {
            let consumers = supply::consumers(world, &claim.meta);
            if consumers.is_empty() {
                return supply::release(world, &claim.meta, request.ok().as_ref(), plan);
            }
            supply::close(world, &claim.meta, &consumers, plan)
        }
        Err(verdict) => verdict,
        Ok(request) => {
            let Supply { data, verdict } = supply::supply(world, &request, plan);
            if let Some(data) = data {
                pv::bind(world, &request, claim, data, plan);
            }
            let warning = data.and_then(|data| supply::warning(world, data));
            warning.filter(|_| verdict.reason.is_ready()).unwrap_or(verdict)
        }
    };
    let verdict = verdict.or_rejection(world, &claim.meta);
    if !verdict.reason.is_brief() {
        plan.tell_wait(&claim.meta, Some(&verdict));
    } else if claim.meta.waiting().is_some() && !plan.puts_off(super::status::PATIENCE) {
        // The old wait often returns in a moment.
        plan.tell_wait(&claim.meta, None);
    }
}

/// A claim with the selector that Berth gives the claim of a PersistentVolume, but with no such volume.
fn check_stray(world: &World, claim: &Claim, plan: &mut Plan) {
    let ours = world.classes.get(&claim.class).is_some_and(|class| class.ours);
    let is_unused = claim.volume_name.is_none() && claim.meta.deleted.is_none();
    if ours && is_unused && world.volumes.get(&claim.meta.name).is_none() {
        let message = format!(
            "spec.selector: {} is for the claims that Berth makes; apply the PersistentVolume of this name, or make the \
             claim again without it",
            names::OWNER
        );
        plan.tell_wait(&claim.meta, Some(&Reason::InvalidSpec.because(message)));
    }
}
