# Fields that must follow a nameSuffix or namePrefix, so that runs can share a namespace.
nameReference:
  - kind: Service
    fieldSpecs:
      - kind: Job
        path: spec/template/spec/subdomain
  - kind: Job
    fieldSpecs:
      - kind: Service
        path: spec/selector/batch.kubernetes.io\/job-name
      - kind: NetworkPolicy
        path: spec/podSelector/matchLabels/batch.kubernetes.io\/job-name
      - kind: NetworkPolicy
        path: spec/ingress/from/podSelector/matchLabels/batch.kubernetes.io\/job-name
