"""The benchmarks. `make bench` runs them all and writes docs/BENCHMARKS.md; `python -m benchmarks NAME` runs one.

Each module in `publishing.NAMES` is one section of that page. Its docstring is the section's title and method, and its
`measure()` returns the rows. `harness` has the shared timing code, and `engines` wraps the peers that `peers` measures.
"""
