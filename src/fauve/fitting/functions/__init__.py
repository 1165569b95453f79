"""Fits of functions and of Gaussian sources."""
