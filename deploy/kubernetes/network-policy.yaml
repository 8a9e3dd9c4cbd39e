# Only this Job's Pods may connect to its Pods. Egress stays open for DNS and the object store.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kdask
spec:
  podSelector:
    matchLabels:
      batch.kubernetes.io/job-name: kdask
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              batch.kubernetes.io/job-name: kdask
      ports:
        - port: 8786 # scheduler
        - port: 8788 # workers
