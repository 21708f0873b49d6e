//! Checks, before `berth restore` deletes a claim, that the namespace's quotas will let it make the claim again.

use super::connection::Connection;
use crate::cache::{Cache, Kind, Name, StoredVolume};
use crate::runtime::Scope;
use crate::types::Bytes;
use k8s_openapi::api::core::v1;

/// Returns why the claim could not be made again, if so.
pub async fn obstacle(
    connection: &Connection,
    cache: &Cache,
    name: &Name,
    data: &StoredVolume,
) -> anyhow::Result<Option<String>> {
    let present = cache.claims.get(name);
    let growth = data
        .attributes()
        .size
        .saturating_sub(present.map_or(Bytes::ZERO, |claim| claim.size));
    if growth == Bytes::ZERO || !connection.may("list", Kind::Quota, name.namespace()).await {
        return Ok(None);
    }
    let class = present.map_or("", |claim| claim.class.as_str());
    let keys = [
        "requests.storage".to_owned(),
        format!("{class}.storageclass.storage.k8s.io/requests.storage"),
    ];
    for object in connection
        .objects(&Scope::within(Kind::Quota, name.namespace()))
        .await?
    {
        let quota: v1::ResourceQuota = serde_json::from_value(object)?;
        let status = quota.status.unwrap_or_default();
        for key in &keys {
            let hard = status
                .hard
                .as_ref()
                .and_then(|amounts| amounts.get(key)?.0.parse::<Bytes>().ok());
            let used = status
                .used
                .as_ref()
                .and_then(|amounts| amounts.get(key)?.0.parse::<Bytes>().ok());
            let Some(hard) = hard else { continue };
            let total = used.unwrap_or_default() + growth;
            if total > hard {
                let quota = quota.metadata.name.as_deref().unwrap_or("");
                return Ok(Some(format!(
                    "its claim would take {key} to {total}, and ResourceQuota {quota} allows {hard}; raise that first"
                )));
            }
        }
    }
    Ok(None)
}
