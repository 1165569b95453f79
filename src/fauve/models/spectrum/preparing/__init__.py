"""Bring the models and the data together, before any fit."""
