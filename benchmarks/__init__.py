"""HNDL beside its baselines. `python -m benchmarks` runs them all, and docs/performance.md gives the method."""
