"""The smooth factor between a reference spectrum and its model."""

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import solveh_banded

from fauve.kernels.jit import Array

# In ln(wavelength). Ripples that are finer stay in the residuals, and are learnt as likely errors.
_SPACING, _STIFF_SPACING = 0.015, 0.09

# A weak pull between neighbouring terms carries the spline across gaps.
_STIFFNESS = 1e-6


class Continuum:
    """A B-spline on (p,) ln(wavelength), about as flexible as a fit's `continuum` setting."""

    def __init__(self, axis: Array, setting: int | str, stiff: bool = False) -> None:
        if isinstance(setting, str):
            pieces = round(np.ptp(axis) / (_STIFF_SPACING if stiff else _SPACING))
            setting = 0 if setting == "scale" else max(pieces, 3)
        self.n_terms, degree = setting + 1, min(setting, 3)
        knots = np.pad(np.linspace(axis[0], axis[-1], self.n_terms - degree + 1), degree, "edge")
        self._basis = BSpline.design_matrix(axis, knots, degree).T.tocsr()
        shifted = (sparse.eye_array(self.n_terms, k=k) @ self._basis for k in range(degree + 1))
        self._products = sparse.vstack([self._basis * other for other in shifted]).tocsr()
        steps = np.diff(np.eye(self.n_terms), axis=0)
        roughness = steps.T @ steps + _STIFFNESS * np.eye(self.n_terms)
        self._roughness = np.array(
            [np.pad(np.diag(roughness, k), (0, k)) for k in range(degree + 1)]
        )
        self._transposed = self._basis.T.tocsr()

    def fit(self, flux: Array, model: Array, weight: Array) -> Array:
        """Return the (p,) factor that best takes the model to the flux."""
        normal = (self._products @ (weight * model**2)).reshape(-1, self.n_terms)
        normal += (_STIFFNESS * normal[0].mean() or 1) * self._roughness
        terms = solveh_banded(
            normal, self._basis @ (weight * model * flux), lower=True, check_finite=False
        )
        return self._transposed @ terms
