"""Fit elliptical Gaussians to stacks of stamps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fauve.checks import in_unit_of
from fauve.errors import FauveError
from fauve.fitting.functions.gaussian_rows import describe
from fauve.fitting.functions.procedure import Procedure, fit_in_blocks
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads
from fauve.likelihood.constraints import ByName, constrain
from fauve.likelihood.model import Constraints
from fauve.models.data import Data, as_numbers
from fauve.models.gaussian.beam import as_ellipse, beam_correlation
from fauve.models.gaussian.guess import guess
from fauve.models.gaussian.model import GaussianModel
from fauve.models.gaussian.shapes import (
    AXES_NAMES,
    LECTURE_NAMES,
    lecture_shape,
    to_axes,
)
from fauve.result import Result

# Narrower sources light one pixel. They may be half as narrow where pixels are integrated.
_NARROWEST = 0.3

# This allows an axis ratio of 20 on the diagonal.
_LARGEST_BETA = 0.995

# Counts on no background at all would have infinite weight.
_FAINTEST_BACKGROUND = 1e-6

# Blocks of small stamps stay in the cache, and those of large ones hide Python's overheads.
_BLOCK_STAMPS, _BLOCK_PIXELS = 1200, 1_000_000


def fit_gaussians(
    stamps: ArrayLike,
    error: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    noise: str = "gaussian",
    beam: Any = None,
    beam_noise: str = "beam",
    shape: Any = None,
    integrate: bool = False,
    form: str = "axes",
    start: ByName = None,
    fixed: ByName = None,
    bounds: ByName = None,
    priors: ByName = None,
    threads: int | None = None,
    **settings: Any,
) -> Result:
    """Fit an elliptical Gaussian and a flat background to each stamp, by maximum likelihood.

    The parameters are amplitude, x, y, sigma_major, sigma_minor, angle and background. x and y are
    the column and the row, counted from 0, and the angle is in radians, from x towards y. The
    result's columns add the integrated `flux`, `flux_error` and the detection's `significance`.

    Args:
        stamps: (n, height, width), or one (height, width). NaN is left out.
        error: the sigma of Gaussian noise: one number, or one for each stamp or pixel. Without it,
            each stamp's noise is estimated from its residuals, and reported in the column `noise`.
        mask: true where a pixel is to be left out.
        noise: "gaussian", or "poisson" for counts.
        beam: the noise is correlated over a beam of this full width at half maximum in pixels, or
            (major, minor, angle).
        beam_noise: "beam" if the noise's autocorrelation is the beam, or "smoothed" if white noise
            was smoothed by the beam.
        shape: hold the shape at this sigma, or at (sigma_major, sigma_minor, angle).
        integrate: average the source over each pixel, which matters below a sigma of about 1.5.
        form: "lecture" has sx, sy and beta in place of the axes and the angle.
        start: name -> value, in place of the starting values that are found from the stamps.
        fixed: name -> value.
        bounds: name -> (lowest, highest).
        priors: name -> (mean, sigma) of a Gaussian.
        settings: `optimiser`, `starts`, `steps`, `seed`, `errors`, `keep_path` and `keep_model`,
            as for `fit_model`.
    """
    procedure, threads = Procedure.of(settings), count_threads(threads)
    if form not in ("axes", "lecture"):
        raise FauveError(f'form is {form!r}; use "axes" or "lecture"')
    correlation = None if beam is None else beam_correlation(beam, beam_noise)
    error = in_unit_of(stamps, error)
    data = Data.gather(as_stamps(stamps), error, noise=noise, mask=mask, correlation=correlation)
    n, names = len(data.values), AXES_NAMES if form == "axes" else LECTURE_NAMES
    if shape is not None:
        ellipse = as_ellipse(shape, "the shape")
        held = ellipse if form == "axes" else lecture_shape(*ellipse)
        fixed = dict(zip(names[3:6], held, strict=True)) | dict(fixed or {})
    # Constraints apply to single parameters, so any on the axes need a fit in those terms.
    wanted = constrain(
        names, n if fixed or bounds or priors else 1, fixed=fixed, bounds=bounds, priors=priors
    )
    axes = form == "axes" and any(
        name in (given or ()) for name in names[3:6] for given in (fixed, bounds, priors)
    )
    limits = natural_limits(data, axes=axes, integrate=integrate)
    constraints = _within(wanted, limits, n)
    given = _given_start(start, names, n)

    def fit(rows: slice) -> Result:
        model = GaussianModel(data.select(rows), axes=axes, integrate=integrate)
        begin = guess(model.stamps, data.shape)
        if form == "axes" and (axes or start):
            to_axes(begin)
        if start:
            begin = np.where(np.isfinite(given[rows]), given[rows], begin)
            if form == "axes" and not axes:
                begin[:, 3:6] = np.transpose(lecture_shape(*begin[:, 3:6].T))
        own = Constraints(*map(np.ascontiguousarray, constraints.select(rows)))
        result = procedure.run(model, begin, own, names)
        return describe(result, own, data.values[0].size, fitted_axes=axes, form=form)

    result = fit_in_blocks(
        fit, n, min(_BLOCK_STAMPS, _BLOCK_PIXELS // data.values[0].size), threads
    )
    recorded = {
        "integrate": integrate,
        "beam": None if beam is None else np.ravel(beam).tolist(),
        "beam_noise": beam_noise,
    }
    return replace(result, meta={**result.meta, **recorded})


def as_stamps(stamps: ArrayLike) -> Array:
    """Return a user's stamp or stamps as (n, height, width) floats."""
    values = as_numbers(stamps, "stamps")
    if values.ndim not in (2, 3) or not values.size:
        raise FauveError(f"stamps has shape {values.shape}; give (n, height, width) or one stamp")
    return values.reshape(-1, *values.shape[-2:])


def natural_limits(data: Data, *, axes: bool, integrate: bool) -> Array:
    """Return the (2, 7) lowest and highest parameters of a source that a stamp can measure."""
    height, width = data.shape
    widths = (_NARROWEST / 2 if integrate else _NARROWEST, max(height, width))
    third = (-np.inf, np.inf) if axes else (-_LARGEST_BETA, _LARGEST_BETA)
    amplitude, background = (0, _FAINTEST_BACKGROUND) if data.noise == "poisson" else (-np.inf,) * 2
    places = (-0.5, width - 0.5), (-0.5, height - 0.5)
    return np.array([(amplitude, np.inf), *places, widths, widths, third, (background, np.inf)]).T


def _within(wanted: Constraints, limits: Array, n: int) -> Constraints:
    """Use the natural limits where the user set none. A fixed source may lie off the stamp."""
    lower = np.where(np.isfinite(wanted.lower), wanted.lower, np.minimum(limits[0], wanted.upper))
    upper = np.where(np.isfinite(wanted.upper), wanted.upper, np.maximum(limits[1], lower))
    if (upper[:, 3:5] <= 0).any():
        raise FauveError("a source's widths must be positive; check fixed= and bounds=")
    loose = lower < upper
    lower[:, 3:5] = np.where(loose & (lower <= 0), np.minimum(limits[0], upper), lower)[:, 3:5]
    for bound in (lower, upper):
        np.clip(bound[:, 5], *limits[:, 5], out=bound[:, 5])
    return Constraints(*(np.broadcast_to(array, (n, 7)) for array in (lower, upper, *wanted[2:])))


def _given_start(start: ByName, names: tuple[str, ...], n: int) -> Array:
    """Return (n, 7) starting values, which are not finite where none was given."""
    if start and (not isinstance(start, Mapping) or not set(start) <= set(names)):
        raise FauveError(f"give start as a dictionary, with any of {', '.join(names)}")
    return constrain(names, n if start else 1, fixed=start).lower
