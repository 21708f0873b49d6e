# Health checks for Argo CD. Merge them into its ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --patch-file gitops/argocd/argocd-cm.yaml
data:
  resource.customizations.health.berth.dev_Reservation: &health |
    local status = obj.status or {}
    local ready, stalled
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then ready = condition end
      if condition.type == "Stalled" and condition.status == "True" then stalled = true end
    end
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Berth has not seen this version yet"}
    end
    local health = "Progressing"
    if ready.status == "True" then
      health = "Healthy"
    elseif stalled or ready.reason == "StoreUnavailable" or ready.reason == "Short" then
      health = "Degraded"
    end
    return {status = health, message = ready.reason .. ": " .. ready.message}
  resource.customizations.health.berth.dev_PersistentVolume: *health
  resource.customizations.health.berth.dev_Snapshot: *health
  resource.customizations.health.berth.dev_Move: *health
  resource.customizations.health.berth.dev_Restore: *health
  resource.customizations.health.berth.dev_Backup: *health
  resource.customizations.health.berth.dev_BackupTarget: *health
