"""Observed spectra: wavelengths, resolution, resampling and noise."""

from fauve.spectra.spectra import Spectra
from fauve.spectra.stacking import concatenate, join_arms

__all__ = ["Spectra", "concatenate", "join_arms"]
