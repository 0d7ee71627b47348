#!/bin/sh
# Installs edgestereo itself, after its dependencies, so that a change to it rebuilds little.
set -eu
pip=/build/tools/bin/pip
$pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir /build/wheels /build/source
$pip --python /opt/edgestereo/venv/bin/python install --no-cache-dir --no-deps /build/wheels/*.whl
# The install goes on without the kernels if they do not compile. An image must not.
ls /opt/edgestereo/venv/lib/python3*/site-packages/edgestereo/runtime/backends/native/_*.so
