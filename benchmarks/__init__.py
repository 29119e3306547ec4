"""Benchmarks beside other tools: `python -m benchmarks --help`."""
