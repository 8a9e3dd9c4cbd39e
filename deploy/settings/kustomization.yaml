# The environment of every Pod, shared by the Job and the DaskJob.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The name includes a hash of the values, so an edit does not affect a running Job.
configMapGenerator:
  - name: kdask
    literals:
      # An overlay sets these three.
      - INPUT_URL=
      - OUTPUT_URL=
      - OPTIONS=
      # Or evaluate, or update with the earlier result in RESULT_URL.
      - COMMAND=recommend
      # Or labels.parquet, labels.csv, or empty for no labels.
      - LABELS=labels.zarr
      # Lets a run survive the replacement of all its workers.
      - DASK_KDASK__WORKER_TIMEOUT=900s
      # Dask runs a thread per requested CPU, so each BLAS call gets one.
      - OMP_NUM_THREADS=1
      - OPENBLAS_NUM_THREADS=1
      - MKL_NUM_THREADS=1
      # Any Dask client can run code, so both ends must present the certificate.
      - DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
      - DASK_DISTRIBUTED__COMM__TLS__CA_FILE=/run/kdask-tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=/run/kdask-tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY=/run/kdask-tls/tls.key
      - DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT=/run/kdask-tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY=/run/kdask-tls/tls.key
      - DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=/run/kdask-tls/tls.crt
      - DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY=/run/kdask-tls/tls.key
