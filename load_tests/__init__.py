"""Benchmarks that drive the real controller against a sandbox."""
