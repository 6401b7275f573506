"""CARD's self-training step in PyTorch, for `benchmarks.speed` to time.

It follows `carjax.methods` part by part and reads the same `Settings`, but shares no computation with it.
Maps are `[batch, channels, height, width]`. Every shape is static, so nothing waits for the device.
"""
