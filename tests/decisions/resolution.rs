//! Which data a volume or claim stands for.

use crate::kit::{Cluster, START, id, merged, orphaned, released};
use berth::cache::{Kind, Name, StoredVolume};
use berth::domain::request::Request;
use berth::domain::resolution::{self, Resolution};
use serde_json::{Value, json};

/// The answer for `ns/data`, in words. The pieces of data are `a` and `b`.
fn find(cluster: &Cluster) -> String {
    let word = |data: &StoredVolume| if data.id == id("a") { "a" } else { "b" };
    let request = Request::named(&cluster.cache, &Name::of("ns/data")).unwrap().unwrap();
    match resolution::resolve(&cluster.cache, &request) {
        Resolution::Bound { data, conflicts } if conflicts.is_empty() => format!("has {}", word(data)),
        Resolution::Bound { data, conflicts } => format!("has {} against {}", word(data), word(conflicts[0])),
        Resolution::Adopt { data, instead_of: None } => format!("takes {}", word(data)),
        Resolution::Adopt {
            data,
            instead_of: Some(old),
        } => format!("takes {} for {}", word(data), word(old)),
        Resolution::Provision { older: None } => "starts empty".into(),
        Resolution::Provision { older: Some(older) } => format!("starts empty beside {}", word(older)),
        Resolution::Blocked { condition, .. } => condition.reason.as_str().into(),
    }
}

fn with_pieces(pieces: Vec<Value>) -> Cluster {
    let mut cluster = Cluster::new();
    ["a", "b"]
        .into_iter()
        .zip(pieces)
        .for_each(|(word, changes)| cluster.data(word, changes));
    cluster
}

fn foreign(piece: Value) -> Value {
    merged(piece, json!({"spec": {"owner": {"namespaceUID": "earlier"}}}))
}

fn image(piece: Value) -> Value {
    merged(piece, json!({"spec": {"backend": "Image"}}))
}

#[test]
fn a_volume_gets_the_data_of_its_name_or_waits_but_is_never_silently_empty() {
    let (plain, own) = (json!({}), json!({}));
    let empty = json!({"spec": {"onRecreate": "Empty"}});
    let from = |word: &str| json!({"spec": {"restoreFrom": id(word)}});
    let had = json!({"status": {"volumeID": id("a")}});
    let erasing = merged(released(0), json!({"status": {"phase": "Erasing"}}));
    let elsewhere = merged(released(0), json!({"spec": {"owner": {"namespace": "other"}}}));
    let larger = merged(released(0), json!({"spec": {"size": "1Gi"}}));
    let aside = merged(orphaned(), json!({"spec": {"owner": {"uid": ""}, "setAside": true}}));
    let importing = merged(orphaned(), json!({"spec": {"importFrom": "/srv"}}));
    for (case, volume, pieces, answer) in [
        ("new name", &plain, vec![], "starts empty"),
        ("its own", &plain, vec![own.clone(), released(0)], "has a"),
        ("released", &plain, vec![released(0)], "takes a"),
        ("the latest", &plain, vec![released(0), released(9)], "takes b"),
        ("unreleased first", &plain, vec![orphaned(), released(9)], "takes a"),
        ("asks for empty", &empty, vec![released(0)], "starts empty beside a"),
        ("nobody gave it up", &empty, vec![orphaned()], "takes a"),
        ("two unreleased", &plain, vec![orphaned(), orphaned()], "Ambiguous"),
        ("names one of two", &from("b"), vec![orphaned(), orphaned()], "takes b"),
        (
            "a rival turns up",
            &plain,
            vec![own.clone(), orphaned()],
            "has a against b",
        ),
        (
            "names the rival",
            &from("b"),
            vec![own.clone(), orphaned()],
            "takes b for a",
        ),
        ("names its own", &from("a"), vec![own.clone(), orphaned()], "has a"),
        ("its data is unheard of", &had, vec![], "StoreUnavailable"),
        ("being erased", &plain, vec![erasing], "starts empty"),
        (
            "earlier namespace",
            &plain,
            vec![foreign(released(0))],
            "RestoreAvailable",
        ),
        (
            "passes that over",
            &empty,
            vec![foreign(orphaned())],
            "starts empty beside a",
        ),
        (
            "its own namespace first",
            &plain,
            vec![released(0), foreign(released(9))],
            "takes a",
        ),
        ("another namespace", &from("a"), vec![elsewhere], "RestoreFailed"),
        ("other backend", &plain, vec![image(released(0))], "RestoreFailed"),
        ("would shrink", &plain, vec![larger], "RestoreFailed"),
        ("set aside", &plain, vec![aside.clone(), released(0)], "Ambiguous"),
        ("and named after all", &from("a"), vec![aside.clone()], "takes a"),
        ("or passed over", &empty, vec![aside], "starts empty beside a"),
        ("half imported", &plain, vec![importing], "RestoreFailed"),
    ] {
        let mut cluster = with_pieces(pieces);
        cluster.volume(volume.clone());
        assert_eq!(find(&cluster), answer, "{case}");
    }
}

#[test]
fn a_claim_starts_empty_beside_released_data_unless_somebody_asks_for_that() {
    let plain = json!({});
    let annotated = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let from = annotated("berth.dev/restore-from", json!(id("b")));
    for (case, claim, pieces, answer) in [
        ("released", &plain, vec![released(0)], "starts empty beside a"),
        (
            "earlier namespace",
            &plain,
            vec![foreign(released(0))],
            "starts empty beside a",
        ),
        ("unreleased", &plain, vec![orphaned()], "takes a"),
        (
            "asks to restore",
            &annotated("berth.dev/on-recreate", json!("restore")),
            vec![released(0)],
            "takes a",
        ),
        ("names the rival", &from, vec![json!({}), orphaned()], "takes b for a"),
        (
            "names a missing PV",
            &json!({"spec": {"volumeName": "gone"}}),
            vec![],
            "StoreUnavailable",
        ),
    ] {
        let mut cluster = with_pieces(pieces);
        cluster.claim("data", claim.clone());
        assert_eq!(find(&cluster), answer, "{case}");
    }
}

#[test]
fn a_claim_admits_several_pods_as_its_mode_its_class_its_annotation_and_its_past_say() {
    let annotated = |value: &str| json!({"metadata": {"annotations": {"berth.dev/exclusive": value}}});
    let once_pod = json!({"spec": {"accessModes": ["ReadWriteOncePod"]}});
    let owner = json!({"kind": "PersistentVolumeClaim", "accessModes": ["ReadWriteOnce"]});
    let first_release = json!({"spec": {"owner": owner}});
    let several = merged(first_release.clone(), json!({"spec": {"multiPod": true}}));
    for (case, class, claim, data, expected) in [
        ("new", "false", json!({}), None, true),
        ("exclusive class", "true", json!({}), None, false),
        ("which the claim overrides", "true", annotated("false"), None, true),
        ("exclusive claim", "false", annotated("True"), None, false),
        (
            "ReadWriteOncePod",
            "false",
            merged(once_pod, annotated("false")),
            None,
            false,
        ),
        (
            "from the first release",
            "false",
            json!({}),
            Some(first_release.clone()),
            false,
        ),
        (
            "and restored",
            "false",
            json!({}),
            Some(merged(first_release.clone(), released(0))),
            false,
        ),
        ("and annotated", "false", annotated("false"), Some(first_release), true),
        ("its class has changed", "true", json!({}), Some(several), true),
    ] {
        let mut cluster = with_pieces(data.into_iter().collect());
        cluster.put(Kind::Class, "berth", json!({"parameters": {"exclusive": class}}));
        cluster.claim("data", claim);
        let request = Request::named(&cluster.cache, &Name::of("ns/data")).unwrap().unwrap();
        assert_eq!(
            request.is_multi_pod(cluster.cache.stored_volumes.all().next().map(|data| data.attributes())),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_rival_that_turns_up_is_named_and_kept_until_restore_from_decides_and_then_the_other_is_kept() {
    let rival = json!({"spec": {"keepFor": "0s"}, "status": {"notBefore": START, "disk": {"unusedSince": START}}});
    let mut cluster = with_pieces(vec![json!({}), merged(orphaned(), rival)]);
    cluster.volume(json!({}));
    let year = 365 * 86_400;
    let phases = |cluster: &mut Cluster| {
        for _ in 0..3 {
            cluster.reconcile(Kind::BerthVolume, "ns/data", year);
            for word in ["a", "b"] {
                cluster.reconcile(Kind::StoredVolume, id(word).as_str(), year);
            }
        }
        ["a", "b"].map(|word| cluster.stored(word)["status"]["phase"].clone())
    };
    assert_eq!(phases(&mut cluster), ["Live", "Orphaned"]);
    let said = cluster.says(Kind::BerthVolume, "ns/data");
    let names_both = said.contains(id("a").as_str()) && said.contains(id("b").as_str());
    assert!(said.starts_with("Ambiguous") && names_both, "{said}");
    cluster.volume(json!({"spec": {"restoreFrom": id("b")}}));
    assert_eq!(phases(&mut cluster), ["Orphaned", "Live"]);
}

#[test]
fn a_volume_whose_data_is_unheard_of_says_so_and_gets_no_other() {
    let mut cluster = Cluster::new();
    cluster.volume(json!({"status": {"volumeID": id("a")}}));
    cluster.reconcile(Kind::BerthVolume, "ns/data", 10);
    let said = cluster.says(Kind::BerthVolume, "ns/data");
    assert!(
        said.starts_with("StoreUnavailable") && said.contains("no store reports now"),
        "{said}"
    );
    assert!(cluster.data_of("ns/data").is_null());
}

#[test]
fn a_claim_asks_for_the_data_of_its_pv_unless_a_cutover_has_made_that_pv_again() {
    for (remade, expected) in [(None, Some(id("new"))), (Some(id("data")), None)] {
        let mut cluster = Cluster::new();
        cluster.bound_claim("data", json!({"status": {"phase": "Lost"}}));
        let metadata = json!({"annotations": {berth::api::names::REMADE: remade}});
        let pv = json!({"metadata": metadata, "spec": {"csi": {"volumeHandle": id("new")}}});
        cluster.put(Kind::CorePv, "pvc-ns-data", pv);
        let claim = cluster.cache.claims.get("ns/data").unwrap();
        let request = Request::of_claim(&cluster.cache, claim).ok().unwrap();
        assert_eq!(request.restore_from, expected);
    }
}
