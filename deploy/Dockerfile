# One image for every role. Build it from the repository's root:
#   docker build --file deploy/Dockerfile --tag kdask .
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /opt/kdask/source/
COPY kdask /opt/kdask/source/kdask
RUN python -m venv /opt/kdask/venv \
    && /opt/kdask/venv/bin/pip install --no-cache-dir "/opt/kdask/source[s3,delta,anndata,xarray,excel,netcdf,bfloat16]"
ENV PATH=/opt/kdask/venv/bin:$PATH

COPY deploy/entrypoint.sh deploy/warm_up.py /opt/kdask/
RUN NUMBA_CACHE_DIR=/opt/kdask/cache/numba MPLCONFIGDIR=/opt/kdask/cache/matplotlib \
    python /opt/kdask/warm_up.py

# /tmp is the only directory that must be writable. The entrypoint copies the caches there.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["sh", "/opt/kdask/entrypoint.sh"]
CMD ["kdask", "--help"]
