# The same run for clusters that have the dask-kubernetes operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../settings
  - daskjob.yaml
  - network-policy.yaml

configurations:
  - references.yaml
