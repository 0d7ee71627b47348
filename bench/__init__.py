"""Measuring speed, and comparing the results of many machines."""
