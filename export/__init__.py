"""From checkpoints to ONNX files and TensorRT engines."""
