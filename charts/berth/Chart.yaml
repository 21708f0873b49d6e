apiVersion: v2
name: berth
description: Reservations and node-local volumes that stay a workload's own
type: application
# `make generate` copies these two from Cargo.toml.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.33.0-0"
keywords: [storage, csi, local-volumes, reservations]
annotations:
  artifacthub.io/license: Apache-2.0
