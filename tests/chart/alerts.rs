//! The chart's alerts.

use crate::support::*;

#[test]
fn the_alerts_fire_when_they_should_and_not_before() {
    Run::offline("promtool")
        .words("test rules tests/fixtures/alerts-test.yaml")
        .ok();
}
