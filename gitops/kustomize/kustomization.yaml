# Teaches Kustomize where Berth's objects are named, so that namePrefix and nameSuffix keep references right.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations: [references.yaml]
