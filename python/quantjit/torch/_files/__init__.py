"""Saving and loading converted models, and updating their tables."""
