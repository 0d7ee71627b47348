"""The stereo and retrieval networks: architecture specs, PyTorch modules and checkpoints."""
