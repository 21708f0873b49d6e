//! Names of objects as people type them, and as `kubectl get -o name` prints them.

use crate::cache::Kind;
use anyhow::bail;

/// Each kind's spellings. Messages use the first.
const SPELLINGS: [(Kind, &[&str]); 11] = [
    (Kind::Store, &["store"]),
    (Kind::StatefulSet, &["statefulset", "st"]),
    (Kind::Pod, &["pod", "po"]),
    (Kind::BerthVolume, &["bpv", "volume", "persistentvolume"]),
    (Kind::Pvc, &["pvc", "claim", "persistentvolumeclaim"]),
    (Kind::Reservation, &["rsv", "reservation"]),
    (Kind::Snapshot, &["snapshot", "bsnap"]),
    (Kind::Backup, &["backup", "bbk"]),
    (Kind::Move, &["move"]),
    (Kind::Restore, &["restore"]),
    (Kind::StoredVolume, &["storedvolume"]),
];

/// Splits `KIND/NAME`, where the kind is one of `wanted`. A bare name has no kind.
pub fn parse<'t>(text: &'t str, wanted: &[Kind]) -> anyhow::Result<(Option<Kind>, &'t str)> {
    let Some((given, name)) = text.split_once('/') else {
        return Ok((None, text));
    };
    let word = given.to_ascii_lowercase();
    let word = word.trim_end_matches(".berth.dev").trim_end_matches('s');
    let known = || SPELLINGS.iter().filter(|(kind, _)| wanted.contains(kind));
    let Some((kind, _)) = known().find(|(_, words)| words.contains(&word)) else {
        let choices: Vec<&str> = known().map(|(_, words)| words[0]).collect();
        bail!(
            "{given:?} is not a kind that this takes; use {}, and -n for a namespace",
            choices.join(" or ")
        );
    };
    Ok((Some(*kind), name))
}

/// The name of a volume or claim.
pub fn volume(text: &str) -> anyhow::Result<&str> {
    Ok(parse(text, &[Kind::BerthVolume, Kind::Pvc])?.1)
}

/// The name of a node or a store, with any kind that is written before it left off.
pub fn place(text: &str) -> &str {
    text.rsplit('/').next().unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_may_be_spelled_as_kubectl_prints_it_and_one_that_does_not_apply_is_refused() {
        let wanted = [Kind::BerthVolume, Kind::Pvc];
        assert_eq!(parse("data", &wanted).unwrap(), (None, "data"));
        assert_eq!(
            parse("persistentvolume.berth.dev/data", &wanted).unwrap(),
            (Some(Kind::BerthVolume), "data")
        );
        assert_eq!(parse("PVCs/data", &wanted).unwrap(), (Some(Kind::Pvc), "data"));
        let refusal = parse("pod/data", &wanted).unwrap_err().to_string();
        assert_eq!(
            refusal,
            "\"pod\" is not a kind that this takes; use bpv or pvc, and -n for a namespace"
        );
    }
}
