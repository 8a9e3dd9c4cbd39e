apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: kdask
  labels:
    app.kubernetes.io/name: kdask
spec:
  job:
    spec:
      # Otherwise bad input is retried indefinitely.
      restartPolicy: Never
      activeDeadlineSeconds: 21600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kdask
          image: kdask
          args: [python, -m, kdask.job, client]
          envFrom: &settings
            - configMapRef:
                name: kdask
            - secretRef:
                name: kdask-storage
                optional: true # a workload identity needs no keys
          env: &env
            - name: CLUSTER_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['dask.org/cluster-name']
            # The operator's own value is a tcp:// address.
            - name: DASK_SCHEDULER_ADDRESS
              value: tls://$(CLUSTER_NAME)-scheduler:8786
            - name: RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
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
            requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 5Gi}
            limits: {cpu: "1", memory: 4Gi, ephemeral-storage: 5Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: &mounts
            - {name: scratch, mountPath: /tmp}
            - {name: tls, mountPath: /run/kdask-tls, readOnly: true}
      volumes: &volumes
        - name: scratch
          emptyDir:
            sizeLimit: 4Gi
        - name: tls
          secret:
            secretName: kdask-tls
            defaultMode: 288 # 0440
  cluster:
    spec:
      scheduler:
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: kdask
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, protocol: TCP}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          containers:
            - name: kdask
              image: kdask
              args: [python, -m, kdask.job, scheduler]
              envFrom: *settings
              env: *env
              resources:
                requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 5Gi}
                limits: {cpu: "1", memory: 2Gi, ephemeral-storage: 5Gi}
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          containers:
            - name: kdask
              image: kdask
              args: [python, -m, kdask.job, worker]
              envFrom: *settings
              env: *env
              resources:
                requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 5Gi}
                limits: {cpu: "2", memory: 4Gi, ephemeral-storage: 5Gi}
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes
