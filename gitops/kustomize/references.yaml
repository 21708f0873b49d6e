nameReference:
  - group: berth.dev
    kind: PersistentVolume
    fieldSpecs:
      - {kind: Pod, path: spec/volumes/persistentVolumeClaim/claimName}
      - {path: spec/template/spec/volumes/persistentVolumeClaim/claimName}
      - {kind: CronJob, path: spec/jobTemplate/spec/template/spec/volumes/persistentVolumeClaim/claimName}
  - group: berth.dev
    kind: Reservation
    fieldSpecs:
      - {group: berth.dev, kind: PersistentVolume, path: spec/reservation}
      - {kind: Pod, path: metadata/labels/berth.dev\/reservation}
      - {path: spec/template/metadata/labels/berth.dev\/reservation}
      - {kind: CronJob, path: spec/jobTemplate/spec/template/metadata/labels/berth.dev\/reservation}
