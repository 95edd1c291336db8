"""Synthetic workflows, for the demo, the tests and the benchmarks."""
