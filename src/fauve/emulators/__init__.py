"""What stands in for stars in a fit: a grid's models, with or without a calibration."""

from fauve.emulators.calibrated import Calibrated
from fauve.emulators.emulator import Emulator
from fauve.emulators.synthetic import Synthetic
from fauve.grid import Grid


def emulator_of(grid: Grid, medium: str | None) -> Emulator:
    """Return a grid's emulator, for data whose wavelengths are in this medium."""
    if grid.calibration is None:
        return Synthetic(grid, medium)
    return Calibrated(grid, medium, grid.calibration)
