"""Estimators that project a spectrum: MATISSE, kernel regression and the nearest model."""
