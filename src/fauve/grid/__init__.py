"""Grids of models: nodes, holes, compression, interpolation and storage."""

from os import PathLike

from fauve.grid.grid import Grid

GridSource = Grid | str | PathLike[str]

__all__ = ["Grid", "GridSource"]
