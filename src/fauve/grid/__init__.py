"""Grids of models: nodes, holes, compression, interpolation and storage."""

from fauve.grid.grid import Grid

__all__ = ["Grid"]
