"""Trained models: their files, prediction and scoring."""
