# Installs Berth from a copy of this repository. Set repoURL and the image to your own.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: berth
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/berth.git
    targetRevision: main
    path: charts/berth
    helm:
      valuesObject:
        image: {repository: registry.example.com/berth}
  destination:
    server: https://kubernetes.default.svc
    namespace: berth-system
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
    managedNamespaceMetadata:
      labels: {pod-security.kubernetes.io/enforce: privileged}
