"""Benchmarks of penreg against its peers; see README.md in this folder."""
