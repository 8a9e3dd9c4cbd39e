# Index 0, the leader, runs the scheduler and the recommendation. The others are workers.
apiVersion: batch/v1
kind: Job
metadata:
  name: kdask
spec:
  completionMode: Indexed
  # Both are the number of workers plus one.
  completions: 3
  parallelism: 3
  activeDeadlineSeconds: 21600
  # The Job succeeds, and terminates the workers, when the leader succeeds.
  successPolicy:
    rules:
      - succeededIndexes: "0"
  # The Job fails, and terminates every Pod, when any index exceeds its backoff limit.
  backoffLimitPerIndex: 4
  maxFailedIndexes: 0
  # A Pod on an unreachable node never reports that it has failed. Kubernetes allows this policy
  # only without a podFailurePolicy, so the leader records invalid input in its lease file.
  podReplacementPolicy: TerminatingOrFailed
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kdask
    spec:
      subdomain: kdask
      restartPolicy: Never
      # A run resumes from its checkpoint, so it need not wait the default five minutes for a node.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kdask
          image: kdask
          args: [python, -m, kdask.job, indexed]
          envFrom:
            - configMapRef:
                name: kdask
            - secretRef:
                name: kdask-storage
                optional: true # a workload identity needs no keys
          env:
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: DASK_SCHEDULER_ADDRESS
              value: tls://$(JOB_NAME)-0.$(JOB_NAME):8786
            - name: RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: CPUS
              valueFrom:
                resourceFieldRef:
                  resource: requests.cpu
            - name: MEMORY_BYTES
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 5Gi}
            limits: {cpu: "2", memory: 4Gi, ephemeral-storage: 5Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: tls, mountPath: /run/kdask-tls, readOnly: true}
      volumes:
        - name: scratch
          emptyDir:
            sizeLimit: 4Gi
        - name: tls
          secret:
            secretName: kdask-tls
            defaultMode: 288 # 0440
