"""Each `suite_NAME` module has a `run()` that yields `harness.Row`s for `tools/benchmark.py`."""
