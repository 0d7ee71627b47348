"""Depth from cameras, streams and videos, and where it goes."""
