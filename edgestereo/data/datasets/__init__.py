"""Readers of stored data sets: the public benchmarks, and training sets."""
