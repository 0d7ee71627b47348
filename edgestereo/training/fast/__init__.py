"""C++ kernels that speed up a training step on one CPU core in FP32."""
