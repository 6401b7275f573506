"""Flax NNX networks, and the import of published weights."""
