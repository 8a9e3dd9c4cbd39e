# Resolves the DNS name kdask-0.kdask to the leader: the current Pod with index 0.
apiVersion: v1
kind: Service
metadata:
  name: kdask
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: kdask
  ports:
    - name: scheduler
      port: 8786
