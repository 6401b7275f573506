"""The entry point for training, and one config for each experiment."""
