#!/bin/sh
# Numba and Matplotlib ignore a cache that they cannot write to. A failed copy only costs time.
cp -R /opt/kdask/cache/numba /opt/kdask/cache/matplotlib /tmp/
exec "$@"
