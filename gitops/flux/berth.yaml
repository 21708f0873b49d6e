# Installs Berth from a copy of this repository. Set the URL and the image to your own.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  # The agents are privileged, and `createNamespace` would set no such label.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: berth
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/berth.git
  ref: {branch: main}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: berth
  namespace: flux-system
spec:
  interval: 1h
  releaseName: berth
  targetNamespace: berth-system
  # A StorageClass that changes is also a hook, which Kustomize would take for a duplicate. Before Flux 2.9, leave this out.
  postRenderStrategy: separate
  chart:
    spec:
      chart: charts/berth
      sourceRef: {kind: GitRepository, name: berth}
  values:
    image: {repository: registry.example.com/berth}
