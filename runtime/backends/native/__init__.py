"""The `zero` family on fused C++ kernels. docs/native.md describes the design."""
