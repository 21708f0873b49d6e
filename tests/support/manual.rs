//! The manual's pages, and the examples in them.

use super::run::{read, repo};

pub fn pages() -> Vec<String> {
    let files = std::fs::read_dir(repo("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    files
        .filter(|page| page.ends_with(".md"))
        .chain(["README.md".into()])
        .collect()
}

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect()
}

/// Whether a YAML block is for Helm, and so not a manifest.
pub fn is_values(block: &str) -> bool {
    block.starts_with("# values.yaml")
}
