apiVersion: v2
name: berth
description: Reservations and node-local volumes that stay a workload's own
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [storage, csi, local-volumes, reservations]
annotations:
  artifacthub.io/license: Apache-2.0
