# A kdask run as a plain Job, for Kubernetes 1.33 or later. ../example is an overlay of it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../settings
  - job.yaml
  - service.yaml
  - network-policy.yaml

configurations:
  - references.yaml
