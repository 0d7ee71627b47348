#!/bin/sh
# Makes the image's environment from the lock files. A GPU image names its CUDA lock.
set -eu
locks="$(dirname "$0")/locks"
venv=/opt/edgestereo/venv

# TensorRT, and a Jetson's OpenCV, are the base's. They are not imported here: TensorRT needs
# libraries that the host only adds at run time.
/usr/bin/python3 -m venv --system-site-packages --without-pip "$venv"
/usr/bin/python3 -m venv /build/tools

base_has() {
    "$venv/bin/python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"
}
install() {
    /build/tools/bin/pip --python "$venv/bin/python" install --no-cache-dir --no-deps \
        --no-compile --ignore-installed --require-hashes "$@"
}

/build/tools/bin/pip install --no-cache-dir --no-deps --require-hashes -r "$locks/tools.txt"
# The project's own markers read the build host's kernel, so the locks decide instead.
install --only-binary :all: -r "$locks/runtime.txt" -r "$locks/onnxruntime.txt"
base_has cv2 || install --only-binary :all: -r "$locks/opencv.txt"
if [ $# -gt 0 ]; then
    install --only-binary :all: -r "$locks/$1.txt"
    if ! base_has pycuda; then
        cuda="${CUDA_ROOT:-/usr/local/cuda}"
        # There is no driver at build time, so it links against the toolkit's stub.
        PATH="$cuda/bin:$PATH" CUDA_ROOT="$cuda" LIBRARY_PATH="$cuda/lib64/stubs:${LIBRARY_PATH:-}" \
            CFLAGS=-g0 CXXFLAGS=-g0 install -r "$locks/pycuda.txt"
    fi
fi

# What nothing loads: the libraries' tests, sample data and sources, ONNX Runtime's C library, of
# which its Python module holds a copy, and a second binding of NVML beside nvidia-ml-py.
cd "$venv"/lib/python3*/site-packages
rm -rf onnx/test onnx/backend/test cv2/data/*.xml onnxruntime/transformers \
    onnxruntime/capi/libonnxruntime.so* cuda/bindings/nvml.*
find . -type d -name tests -prune -exec rm -rf {} +
find . -type f \( -name '*.pyx' -o -name '*.pyx.in' -o -name '*.pxd' -o -name '*.pyi' -o -name '*.cc' \) -delete
# These wheels carry 50 MB of debug symbols.
find av ml_dtypes PIL yaml -name '*.so' -exec strip --strip-debug {} +
"$venv/bin/python" -c "import av, ml_dtypes, PIL.Image, yaml"
# The service's user cannot write bytecode. It is left out where a start with a built engine
# imports little or nothing.
"$venv/bin/python" -m compileall -q \
    -x '/(sympy|mpmath|pygments/lexers|numpy/(distutils|f2py)|onnxruntime/tools)/' .
