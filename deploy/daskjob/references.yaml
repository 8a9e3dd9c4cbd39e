# The fields of a DaskJob that refer to other objects, which Kustomize must update on renaming.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - kind: DaskJob
        path: spec/job/spec/containers/envFrom/configMapRef/name
      - kind: DaskJob
        path: spec/cluster/spec/scheduler/spec/containers/envFrom/configMapRef/name
      - kind: DaskJob
        path: spec/cluster/spec/worker/spec/containers/envFrom/configMapRef/name
  - kind: DaskJob
    fieldSpecs:
      - kind: DaskJob
        path: spec/cluster/spec/scheduler/service/selector/dask.org\/cluster-name
      - kind: NetworkPolicy
        path: spec/podSelector/matchLabels/dask.org\/cluster-name
      - kind: NetworkPolicy
        path: spec/ingress/from/podSelector/matchLabels/dask.org\/cluster-name
