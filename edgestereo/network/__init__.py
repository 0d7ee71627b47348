"""The stereo network: its spec, its parts and its checkpoints."""
