"""Fits of spectra to a grid."""
