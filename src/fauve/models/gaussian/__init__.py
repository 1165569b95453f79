"""Elliptical Gaussians on a flat background."""
