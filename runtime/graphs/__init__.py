"""The work around the network, from raw frames to metres, as ONNX graphs."""
