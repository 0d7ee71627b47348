"""Scoring a model on a benchmark, beside a classical baseline."""
