"""From an image to a catalogue of Gaussian sources."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fauve.errors import FauveError, FileError
from fauve.imaging.coordinates import add_sky_columns, read_positions
from fauve.imaging.detection import cut, detect, measure_sky, nearest_pixels
from fauve.imaging.groups import radius
from fauve.imaging.image import Image, read_image
from fauve.imaging.passes import fit_at, fit_peaks
from fauve.imaging.scene import Scene
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads, one_blas_thread
from fauve.models.data import as_numbers
from fauve.models.gaussian.beam import WIDEST_BEAM, as_ellipse, beam_correlation
from fauve.models.gaussian.shapes import lecture_shape
from fauve.result import Flag, Result
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

_LEAST_BOX, _BEAMS_IN_BOX, _SMALLEST_BOX = 64, 15, 8
_LEAST_SIGMA, _NARROWEST_BEAM = 0.8, 0.2
_LOWEST_THRESHOLD = 2

# No real beam is a Gaussian, and a bright source shows it. This misfit is about 2% of the peak, as
# the rms over a stamp. Within both limits a source gets wider errors, and no flag.
_MOST_MISFIT, _MOST_WINGS = 0.12, 0.1


def fit_sources(
    image: str | PathLike[str] | Image | ArrayLike,
    positions: Any = None,
    *,
    threshold: float = 5.0,
    error: ArrayLike | None = None,
    beam: Any = None,
    beam_noise: str = "beam",
    shape: Any = None,
    forced: bool = False,
    integrate: bool = False,
    box: int | None = None,
    hdu: int | str | None = None,
    plane: int | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a Gaussian to each source in an image. Those that overlap are fitted together.

    Args:
        image: a FITS file, an `Image` or an array.
        positions: a table with ra and dec or x and y, or (n, 2) pixels. The result has a row for
            each. Without them, sources are detected, and listed from the most significant down.
        threshold: the significance that counts as a detection.
        error: the noise in each pixel, in place of the estimate from the image.
        beam: as for `fit_gaussians`, in place of the header's.
        beam_noise: as for `fit_gaussians`, or "white" for noise that is not correlated.
        shape: as for `fit_gaussians`, or "beam".
        forced: hold sources at the given positions.
        integrate: as for `fit_gaussians`.
        box: the side in pixels over which the background and the noise are estimated.
        hdu, plane: which image of a file to use.
    """
    meta = {
        "threshold": threshold,
        "beam_noise": beam_noise,
        "forced": forced,
        "integrate": integrate,
    }
    if isinstance(image, str | PathLike):
        meta["image"], image = str(image), read_image(image, hdu=hdu, plane=plane)
    elif not isinstance(image, Image):
        image = Image(np.squeeze(as_numbers(image, "the image")).astype(float))
    if beam is None and image.beam:
        _check_stated_beam(image.beam[0], image.values.shape, str(meta.get("image", "the image")))
    beam = image.beam if beam is None else as_ellipse(beam, "the beam")
    box = max(_LEAST_BOX, round(_BEAMS_IN_BOX * (beam[0] if beam else 0))) if box is None else box
    _check(image, error, threshold, box, forced and positions is None)
    if not np.isfinite(image.values).any() and "image" in meta:
        raise FileError(str(meta["image"]), "every pixel is blank; check the HDU and the plane")
    correlation = beam_correlation(beam, beam_noise) if beam and beam_noise != "white" else None
    held = _held_shape(shape, beam)
    given = None if positions is None else read_positions(positions, image.wcs)

    sky = measure_sky(image.values, box, None if error is None else np.asarray(error, float))
    sigma = max(beam[1] / FWHM_PER_SIGMA if beam else 0, _LEAST_SIGMA)
    scene = Scene(
        sky, correlation, held, forced, integrate, sigma, threshold, count_threads(threads)
    )
    with one_blas_thread():
        result = _at_peaks(scene, box) if given is None else _at_positions(scene, given[0])
    ids = np.arange(1, len(result) + 1).astype(str) if not given or given[1] is None else given[1]
    meta |= {"box": box, "beam": beam and list(map(float, beam)), "shape": held and list(held)}
    result = _in_units(replace(result, source={"id": ids}, meta=meta), image, beam)
    return add_sky_columns(result, image.wcs) if image.wcs else result


def _check(image: Image, error: Any, threshold: float, box: int, forced_nowhere: bool) -> None:
    if image.values.ndim != 2:
        raise FauveError(f"the image has shape {image.values.shape}; give one plane of it")
    if error is not None and (
        np.shape(error) not in ((), image.values.shape) or not np.any(np.greater(error, 0))
    ):
        raise FauveError("give the error as one positive number, or in the image's shape")
    if not _LOWEST_THRESHOLD <= threshold < np.inf:
        raise FauveError(f"the threshold is {threshold}; give {_LOWEST_THRESHOLD} sigma or more")
    if box < _SMALLEST_BOX:
        raise FauveError(f"the box is {box}; give {_SMALLEST_BOX} pixels or more")
    if forced_nowhere:
        raise FauveError("a forced fit needs somewhere to hold the sources; give positions")


def _check_stated_beam(width: float, shape: tuple[int, ...], source: str) -> None:
    if not _NARROWEST_BEAM <= width <= min(WIDEST_BEAM, max(shape)):
        raise FileError(
            source,
            f"BMAJ makes the beam {width:,.5g} pixels wide, so it may not be in degrees as it "
            "should be; mend it, or give the beam in pixels (--beam)",
        )


def _held_shape(shape: Any, beam: Any) -> tuple[float, float, float] | None:
    if shape is None:
        return None
    if isinstance(shape, str) and shape == "beam":
        if not beam:
            raise FauveError("the image states no beam; give the beam, or the shape in pixels")
        shape = beam[0] / FWHM_PER_SIGMA, beam[1] / FWHM_PER_SIGMA, beam[2]
    sx, sy, beta = map(float, lecture_shape(*as_ellipse(shape, "the shape")))
    return sx, sy, beta


def _at_positions(scene: Scene, places: Array) -> Result:
    """Fit at given places. Repeats share one fit, and those off the image get a flagged row."""
    size = np.array(scene.sky.excess.shape[::-1])
    rows = np.flatnonzero(((places >= -0.5) & (places <= size - 0.5)).all(axis=1))
    distinct, which = np.unique(places[rows], axis=0, return_inverse=True)
    return _finish(*fit_at(scene, distinct), scene).select(which).spread(rows, len(places))


def _at_peaks(scene: Scene, box: int) -> Result:
    # Noise that is already as smooth as the sources gains nothing from a matched filter.
    smoothing = scene.least_sigma / 2 if scene.correlation else max(scene.least_sigma, 1)
    result = _finish(*fit_peaks(scene, detect(scene.sky, scene.threshold, smoothing, box)), scene)
    return result.select(np.argsort(-result.columns["significance"], kind="stable"))


def _finish(result: Result, anchors: Array, scene: Scene) -> Result:
    """Restore the background, apply the user's threshold, and widen the errors of poor fits."""
    sky = scene.sky
    x, y = nearest_pixels(sky.noise, anchors)
    misfit, wings = _misfit(result, sky.noise[y, x])
    result.values[:, 6] += sky.background[y, x]
    flags = result.flags & ~np.int32(Flag.NOT_DETECTED)
    flags[result.columns["significance"] < scene.threshold] |= Flag.NOT_DETECTED
    # A centre in a blank region has been extrapolated from one wing.
    centres = np.rint(np.nan_to_num(result.values[:, 1:3])).astype(int)
    flags[np.isnan(cut(sky.excess, *centres.T)) & np.isfinite(result.chi2)] |= Flag.AT_EDGE
    poor = result.flagged(Flag.POOR_FIT)
    excess = np.where(poor, result.chi2 / np.maximum(result.dof, 1), 1)
    covariance = result.covariance * excess[:, None, None]
    nearly_gaussian = poor & (misfit < _MOST_MISFIT) & (wings < _MOST_WINGS)
    flags[nearly_gaussian] &= ~Flag.POOR_FIT
    # A misfit of shape does not average down over the pixels, as noise does.
    share = np.where(nearly_gaussian, np.hypot(misfit / 2, wings), 0)
    for j in (0, 3, 4):
        covariance[:, j, j] += (share * result.values[:, j]) ** 2 * (covariance[:, j, j] > 0)
    flux, error = result.columns["flux"], result.columns["flux_error"]
    columns = {
        "flux_error": np.hypot(error * np.sqrt(excess), share * flux),
        "noise": sky.noise[y, x],
    }
    return replace(
        result, covariance=covariance, flags=flags, columns={**result.columns, **columns}
    )


def _misfit(result: Result, noise: Array) -> tuple[Array, Array]:
    """Return two measures of how far each source is from a Gaussian, as shares of itself.

    They are the norm of its residuals beyond the noise, and the flux that its stamp's background
    took up, above the sky's.
    """
    amplitude, _, _, major, minor, _, background = result.values.T
    with np.errstate(divide="ignore", invalid="ignore"):
        power = np.pi * major * minor * (amplitude / noise) ** 2
        misfit = np.sqrt(np.maximum(result.chi2 - result.dof, 0) / power)
        return misfit, np.abs(background * np.pi * radius(major) ** 2 / result.columns["flux"])


def _in_units(result: Result, image: Image, beam: Any) -> Result:
    """Label the columns. A radio image is per beam, so its flux is counted in beams, not pixels."""
    unit = image.unit
    units = dict.fromkeys(("amplitude", "background", "noise"), unit)
    flux_unit, pixels = unit, 1.0
    if "beam-1" in unit or (image.beam and not unit):
        flux_unit = " ".join(unit.replace("beam-1", "").split()) if beam else f"pix {unit}"
        pixels = 2 * np.pi * beam[0] * beam[1] / FWHM_PER_SIGMA**2 if beam else 1.0
    fluxes = {name: result.columns[name] / pixels for name in ("flux", "flux_error")}
    units |= dict.fromkeys(fluxes, flux_unit)
    return replace(result, columns={**result.columns, **fluxes}, units={**result.units, **units})
