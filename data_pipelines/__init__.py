"""Files in, NumPy batches out. Nothing here imports JAX."""
