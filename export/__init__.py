"""Turning models into ONNX graphs and TensorRT engines, and checking the results."""
