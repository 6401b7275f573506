"""Files in, NumPy batches out. Nothing here needs JAX."""
