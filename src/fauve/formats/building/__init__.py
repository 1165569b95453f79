"""Build a grid from a folder of model files."""

from fauve.formats.building.build import build_grid

__all__ = ["build_grid"]
