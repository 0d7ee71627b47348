"""The same training step in C++ kernels, for one CPU core in FP32."""
