//! Undoing the deletion of a claim with `berth restore`.

use crate::support::*;

const CLAIM: &str = "data-db-0";

/// Starts a StatefulSet and writes to its volume. Returns the volume's ID and checksum.
fn database(t: &Namespace, class: &str) -> (String, String) {
    t.apply([stateful_set_with_claims(&pod("db").reserved(), 1, class, "16Mi")]);
    let sum = t.fill("db-0");
    (t.claim_id(CLAIM), sum)
}

/// Deletes the claim and the pod. Returns the ID of the empty volume that the StatefulSet then gets.
fn lose_the_claim(t: &Namespace) -> String {
    let old = t.running("db-0");
    t.start_deleting(&format!("pvc/{CLAIM} pod/db-0"));
    t.successor(&old);
    t.assert_empty("db-0");
    t.claim_id(CLAIM)
}

#[test]
fn one_command_undoes_a_deletion_under_a_live_stateful_set_and_keeps_what_was_written_since() {
    let t = Scenario::shared("undo");
    t.apply_global(storage_class(&t.name, json!({"keepFor": "1h"})));
    let (id, sum) = database(&t, &t.name);
    // Meanwhile the class comes to mean another backend, and no delay at all.
    t.delete(&format!("storageclass/{}", t.name));
    t.apply([storage_class(&t.name, json!({"backend": "Image", "keepFor": "0s"}))]);
    let newer = lose_the_claim(&t);
    t.warning(CLAIM, "OlderDataExists", &id);
    let pod = t.running("db-0");

    let plan = t.berth(&format!("restore {CLAIM} --dry-run")).ok();
    assert!(plan.contains(&newer) && plan.contains("evict pod db-0"), "{plan}");
    t.apply([budget("db")]);
    t.has("pdb/db", "/status/currentHealthy", 1);
    t.berth(&format!("restore {CLAIM} --yes"))
        .until_it_says("PodDisruptionBudget");
    t.assert_undisturbed(&pod);
    t.delete("pdb/db");
    t.successor(&pod);
    t.all_ready("restores", 1);
    assert_eq!((t.claim_id(CLAIM), t.checksum("db-0")), (id.clone(), sum));
    assert_eq!(t.phase(&newer, "Released")["spec"]["keepFor"], "3d");

    // A second run must not swap the two back.
    t.berth(&format!("restore {CLAIM} --yes")).refused("give its ID");
    assert_eq!(t.claim_id(CLAIM), id);
}

#[test]
fn a_name_with_several_pieces_of_data_lists_them_and_asks_for_an_id() {
    let t = Scenario::shared("several");
    let (id, sum) = database(&t, "berth");
    let empty = lose_the_claim(&t);
    t.kubectl("scale statefulset/db --replicas 0").ok();
    t.gone("pod/db-0");
    t.delete(&format!("pvc/{CLAIM}"));
    for piece in [&id, &empty] {
        t.until(&format!("storedvolume/{piece}"), "is measured", |it| {
            it["status"]["disk"]["used"].is_string()
        });
    }

    t.berth(&format!("restore {CLAIM} --yes")).refused("give its ID");
    t.berth("restore --yes").refused("give its ID");
    for listing in [
        t.berth(&format!("restore {CLAIM} --yes")).printed(),
        t.berth("volumes --released").ok(),
    ] {
        let row = |part: &str| {
            listing
                .lines()
                .find(|line| line.contains(part))
                .unwrap_or_default()
                .to_owned()
        };
        let used = |id: &str| row(id).split_whitespace().last().unwrap_or_default().to_owned();
        assert!(
            ["MADE", "RELEASED", "USED"]
                .iter()
                .all(|heading| row("VOLUME-ID").contains(heading)),
            "{listing}"
        );
        assert!(used(&id).ends_with("Ki") && used(&empty) == "0", "{listing}");
    }
    assert!(t.list("pvc").is_empty());

    t.berth(&format!("restore {id} --yes")).ok();
    t.kubectl("scale statefulset/db --replicas 1").ok();
    assert_eq!(t.checksum("db-0"), sum);
}

#[test]
fn why_warns_of_a_claim_that_is_being_deleted_and_its_advice_keeps_the_data() {
    let t = Scenario::shared("doomed");
    t.apply_global(storage_class(&t.name, json!({"keepFor": "0s"})));
    let (id, sum) = database(&t, &t.name);
    let pod = t.running("db-0");
    t.start_deleting(&format!("pvc/{CLAIM}"));
    t.waits(&format!("pvc/{CLAIM}"), "InUse", "db-0");
    for subject in [CLAIM, "db-0"] {
        let answer = t.berth("why").arg(subject).ok();
        assert!(
            answer.contains("is being deleted") && !answer.contains("kubectl delete"),
            "{answer}"
        );
        assert_says(&answer, &format!("Next: berth restore {CLAIM} -n {}", t.name));
    }
    t.berth(&format!("restore {CLAIM} --yes")).ok();
    t.successor(&pod);
    assert_eq!((t.claim_id(CLAIM), t.checksum("db-0")), (id, sum));
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_whose_class_is_gone_is_restored_on_another() {
    let t = Scenario::shared("classless");
    t.apply_global(storage_class(&t.name, json!({"backend": "Image"})));
    t.apply([claim("data", &t.name, "16Mi"), pod("user").mount("data")]);
    let sum = t.fill("user");
    t.delete(&format!("pod/user pvc/data storageclass/{}", t.name));
    t.berth("restore data --yes").ok();
    t.apply([pod("user").mount("data")]);
    assert_eq!(t.checksum("user"), sum);
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_claim_that_starts_empty_in_a_namespace_that_was_made_again_gets_a_warning() {
    let t = Scenario::shared("remade");
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    let id = t.claim_id("data");
    t.recreate();
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    assert_ne!(t.claim_id("data"), id);
    t.warning("data", "OlderDataExists", &id);
}

fn storage_quota(t: &Namespace, limit: &str) {
    t.apply([resource_quota("small", json!({"requests.storage": limit}))]);
    t.until("resourcequota/small", "is counted", |it| {
        it["status"]["used"].is_object()
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_restore_keeps_the_claim_so_that_a_quota_cannot_stop_it_halfway() {
    let t = Scenario::shared("halfway");
    t.apply([claim("data", "berth-immediate", "32Mi")]);
    let id = t.claim_id("data");
    t.delete("pvc/data");
    t.apply([claim("data", "berth-immediate", "8Mi")]);
    let present = t.claim_id("data");
    let uid = uid_of(&t.get("pvc/data"));
    storage_quota(&t, "16Mi");
    t.berth(&format!("restore {id} --yes")).ok();
    assert_eq!((t.claim_id("data"), uid_of(&t.get("pvc/data"))), (id, uid));
    t.phase(&present, "Released");
}

#[test]
fn why_advises_a_restore_and_no_purge_when_a_claims_own_old_data_fills_its_quota() {
    let t = Scenario::shared("ownroom");
    storage_quota(&t, "24Mi");
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    t.claim_id("data");
    t.delete("pvc/data");
    t.has("resourcequota/small", "/status/used/requests.storage", "0");
    t.apply([claim("data", "berth-immediate", "16Mi")]);
    t.waits("pvc/data", "QuotaExceeded", "released data");
    assert_eq!(
        t.berth("why data").json()["fix"],
        format!("berth restore data -n {}", t.name)
    );
}
