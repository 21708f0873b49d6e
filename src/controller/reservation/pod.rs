//! Reconciles a pod that is a holder, asks for a Reservation, or cannot be scheduled.
//!
//! Reads: the pod, its Job, and the Reservations of its namespace.
//! Writes: what `holder`, `automatic`, `borrowing`, `gating`, `preemption` and `requeue` do.
//! Keeps true: no pod waits at Berth's gate without a Reservation that looks after it, or a note of why not.

use super::{automatic, borrowing, gating, holder, preemption};
use crate::cache::{Cache, Pod, ReservationUse};
use crate::controller::volume::requeue;
use crate::runtime::Plan;

pub fn concerns(pod: &Pod) -> bool {
    pod.role != ReservationUse::Unreserved || pod.is_gated() || pod.unschedulable.is_some()
}

pub fn reconcile(cache: &Cache, pod: &Pod, plan: &mut Plan) {
    match &pod.role {
        ReservationUse::Holder(reservation) => return holder::reconcile(cache, pod, reservation, plan),
        ReservationUse::Tier(_) => automatic::reconcile(cache, pod, plan),
        ReservationUse::Declared(_) | ReservationUse::Unreserved => {
            automatic::drop_former_slots(cache, pod, plan);
            gating::reconcile_unselected(cache, pod, plan);
        }
    }
    // Any write above may change what the pod waits for.
    if plan.is_empty() && pod.is_revocable {
        borrowing::reconcile(cache, pod, plan);
    } else if plan.is_empty() {
        preemption::reconcile(cache, pod, plan);
    }
    if plan.is_empty() {
        requeue::reconcile(cache, pod, plan);
    }
}
