//! Makes the CRDs and the API reference from the types, and fails if the committed files differ.

use super::{reservation::Reservation, store::Store, stored_volume::StoredVolume, volume::PersistentVolume, *};
use kube::CustomResourceExt;
use serde_json::{Value, json};
use std::{fmt::Write, fs, path::Path};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The schema of a status that is no subresource.
fn plain_status<Status: schemars::JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings
        .with_transform(kube::core::schema::OptionalEnum)
        .with_transform(kube::core::schema::StructuralSchemaRewriter)
        .into_generator()
        .into_root_schema_for::<Status>()
        .to_value()
}

fn crds() -> Vec<Value> {
    // Backup tools restore objects without their status. A default that names no node stands in for it.
    let mut store = plain_status::<StoreStatus>();
    store["default"] = json!(StoreStatus::default());
    let mut data = plain_status::<StoredVolumeStatus>();
    // Such data counts as having been on disk, so it is never made anew, and as older than any record, so that wins.
    data["default"] = json!(StoredVolumeStatus {
        disk: Some(DiskState::default()),
        ..StoredVolumeStatus::new(Phase::Orphaned, "")
    });
    // The API server would otherwise drop the fields that `upgrade` reads.
    data["x-kubernetes-preserve-unknown-fields"] = json!(true);
    data["properties"]["disk"]["x-kubernetes-preserve-unknown-fields"] = json!(true);
    let released = plain_status::<ReleasedVolumeStatus>();
    let kinds = [
        (Reservation::crd(), None),
        (PersistentVolume::crd(), None),
        (snapshot::Snapshot::crd(), None),
        (moves::Move::crd(), None),
        (restore::Restore::crd(), None),
        (super::backup::Backup::crd(), None),
        (super::backup_target::BackupTarget::crd(), None),
        (Store::crd(), Some(store)),
        (released_volume::ReleasedVolume::crd(), Some(released)),
        (StoredVolume::crd(), Some(data)),
    ];
    let finish = |(crd, plain_status): (_, Option<Value>)| {
        let mut crd = serde_json::to_value(crd).unwrap();
        crd["metadata"]["labels"] = json!({names::APP: "berth"});
        let schema = crd.pointer_mut(SCHEMA).unwrap();
        match plain_status {
            Some(status) => schema["properties"]["status"] = status,
            None => schema["properties"]["status"]["default"] = json!({"observedGeneration": -1}),
        }
        tidy(&mut crd);
        crd
    };
    kinds.into_iter().map(finish).collect()
}

/// The API server drops empty lists, which would keep GitOps tools out of sync. Without `nullable`, it reads a null as
/// an absent field.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|key, value| {
                !(matches!(key.as_str(), "nullable" | "title")
                    || *value == json!([])
                    || key == "subresources" && *value == json!({}))
            });
            map.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}

fn rows(out: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}{name}");
        let text = field["description"]
            .as_str()
            .unwrap_or_else(|| panic!("{path} has no description"));
        let kind = field["type"].as_str().unwrap_or("quantity");
        let required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)));
        let default = match &field["default"] {
            Value::Null if required => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{}`", value.to_string().trim_matches('"')),
        };
        writeln!(out, "| `{path}` | {kind} | {default} | {} |", text.replace('\n', " ")).unwrap();
        if !matches!(
            name.as_str(),
            "nodeAffinity" | "tolerations" | "podSelector" | "namespaceSelector" | "restores"
        ) {
            rows(out, &format!("{path}."), field);
            rows(out, &format!("{path}[]."), &field["items"]);
        }
    }
}

fn check(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("BERTH_BLESS").is_some() {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, expected).unwrap();
    }
    assert!(
        fs::read_to_string(file).is_ok_and(|found| found == expected),
        "{path} is out of date: run `make generate`"
    );
}

#[test]
fn generated_files_match_the_types() {
    let header = "# Generated from src/api by `make generate`.\n";
    let mut chart = header.to_owned();
    let mut reference =
        "# API reference\n\n<!-- Generated from src/api by `make generate`. -->\n\nAll kinds are in `berth.dev/v1`.\n"
            .to_owned();
    for mut crd in crds() {
        let name = crd["metadata"]["name"].as_str().unwrap().to_owned();
        check(
            &format!("crds/{name}.yaml"),
            &format!("{header}{}", serde_yaml::to_string(&crd).unwrap()),
        );
        crd["metadata"]["annotations"] =
            json!({"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Delete=false,Prune=false"});
        write!(chart, "---\n{}", serde_yaml::to_string(&crd).unwrap()).unwrap();

        let (schema, spec) = (crd.pointer(SCHEMA).unwrap(), &crd["spec"]);
        let kind = spec["names"]["kind"].as_str().unwrap();
        let about = schema["description"].as_str().unwrap();
        let scope = spec["scope"].as_str().unwrap();
        writeln!(reference, "\n## {kind}\n\n{about} Scope: {scope}.\n").unwrap();
        reference.push_str("| Field | Type | Default | Meaning |\n|---|---|---|---|\n");
        rows(&mut reference, "", schema);
    }
    check("charts/berth/templates/crds.yaml", &chart);
    check("docs/api.md", &reference);
}

fn assert_in_manual(row: &str) {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reasons.md")).unwrap();
    assert!(page.contains(row), "docs/reasons.md lacks {row}");
}

#[test]
fn every_reason_is_in_the_manual() {
    for reason in Reason::ALL {
        assert_in_manual(&format!("| `{}` |", reason.as_str()));
    }
}

#[test]
fn every_event_reason_is_in_the_manual_with_its_type() {
    for reason in EventReason::OWN {
        let kind = if reason.is_warning() { "Warning" } else { "Normal" };
        assert_in_manual(&format!("| `{}` | {kind} |", reason.as_str()));
    }
}
