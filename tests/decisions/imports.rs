//! The import rule of docs/code.md.

use std::path::{Path, PathBuf};

/// Each top-level module, and all that it may import.
const LAYERS: [(&str, &str); 13] = [
    ("types", ""),
    ("api", "types"),
    ("config", "types"),
    ("telemetry", "types"),
    ("storage", "types"),
    ("cache", "types api config telemetry"),
    ("runtime", "types api config telemetry cache"),
    ("domain", "types api config telemetry cache runtime"),
    ("controller", "types api config telemetry cache runtime domain"),
    ("webhook", "types api config telemetry cache runtime domain"),
    ("agent", "types api config telemetry cache runtime domain storage"),
    ("restic", "types api config telemetry cache runtime domain storage"),
    ("cli", "types api config telemetry cache runtime domain storage"),
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn imports_go_only_towards_the_lower_layers() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declared = std::fs::read_to_string(src.join("lib.rs"))
        .unwrap()
        .matches("pub mod ")
        .count();
    assert_eq!(declared, LAYERS.len(), "a module has no place in the rule");
    for (layer, allowed) in LAYERS {
        for file in sources(src.join(layer)) {
            for path in std::fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let module = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                let is_allowed = module == layer || allowed.split_whitespace().any(|name| name == module);
                assert!(is_allowed, "{} imports crate::{module}", file.display());
            }
        }
    }
}
