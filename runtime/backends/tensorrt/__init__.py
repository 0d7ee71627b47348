"""The `tensorrt` back end, and all that runs an engine."""
