"""Side-by-side timings: `python -m benchmarks --help`. docs/performance.md has the results."""
