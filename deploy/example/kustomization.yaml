# Set the four marked values, then: kubectl apply --kustomize deploy/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../kubernetes

# Names the Job kdask-example. Runs with different suffixes can share a namespace.
nameSuffix: -example

images:
  - name: kdask
    newName: registry.example.com/kdask # 1. the image built from deploy/Dockerfile
    newTag: 0.3.0

configMapGenerator:
  - name: kdask
    behavior: merge
    literals:
      - INPUT_URL=s3://my-bucket/points.zarr # 2. the data
      - OUTPUT_URL=s3://my-bucket/clusters # 3. the output directory
      - OPTIONS=--k 1-20 # any other options of `kdask recommend`
      - LABELS=labels.zarr # or labels.parquet or labels.csv, which include row IDs

patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: kdask
      spec:
        # 4. the number of workers plus one, in both fields
        completions: 5
        parallelism: 5
