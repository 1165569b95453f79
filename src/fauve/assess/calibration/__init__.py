"""Calibrate a grid on stars whose parameters are known."""

from fauve.assess.calibration.study import calibrate

__all__ = ["calibrate"]
