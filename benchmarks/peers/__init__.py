"""carjax's train steps, loaders and prediction in PyTorch, for `benchmarks.speed` to time.

The steps follow `carjax.methods` part by part and read the same `Settings`, but share no computation with it.
Maps are `[batch, channels, height, width]`. Every shape is static, so nothing waits for the device.
"""
