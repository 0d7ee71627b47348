"""The `tensorrt` back end, and everything that runs an engine."""
