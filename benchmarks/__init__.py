"""Measurements of carjax. Run each from the repository's root, as `python -m benchmarks.NAME`."""
