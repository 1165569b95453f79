"""The entry points that put a model and a method together."""
