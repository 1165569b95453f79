"""All that a fit asks of its models. An axis is ln(wavelength), and a width a sigma along it."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from fauve.grid import Grid
from fauve.grid.compression import Factors
from fauve.kernels.jit import Array
from fauve.likelihood.parameters import Parameter
from fauve.spectra import Spectra


class Resampled(NamedTuple):
    """The models on p pixels, at some line width.

    Attributes:
        factors: of the nodes' models. The grid's layout interpolates their coefficients.
        vectors: (c, a, p) the likeliest errors of the models, each one sigma in size, for each
            kind of star. The last kind stands for any star, until its own is known.
        scatter: the error that those leave in every pixel, relative to the flux.
        local_variance: (c, p) what adds to its square in some pixels.
    """

    factors: Factors
    vectors: Array
    scatter: float
    local_variance: Array


class OwnError(NamedTuple):
    """What an emulator's errors mean for n fits: (n, d, d) more covariance, and its verdicts."""

    floor: Array
    outside: Array
    strange: Array
    columns: dict[str, Array]


class Emulator(Protocol):
    """Spectra as coefficients times components, anywhere within the bounds of d labels.

    Attributes:
        grid: has the nodes at which the models are sampled, and their layout.
        labels: its parameters.
        axis: of the components' own pixels.
        span: the range of the axis in which the models hold.
        unit: the flux that is 1 in `Resampled`.
        knows_its_errors: whether it has been compared with real stars.
    """

    grid: Grid
    medium: str | None
    labels: tuple[Parameter, ...]
    axis: Array
    span: tuple[float, float]
    unit: float
    knows_its_errors: bool

    def line_width(self, axis: Array) -> Array:
        """Return the width of the sharpest data that it can meet."""

    def plain_width(self, axis: Array) -> Array:
        """Return the width of the components, which spectra that state none are taken to have."""

    def resample(self, axis: Array, width: Array) -> Resampled:
        """Return the models on some pixels, smoothed to a width."""

    def kinds(self, points: Array) -> Array:
        """Return which of the kinds in `Resampled` each of (n, d) points is."""

    def own_error(self, points: Array, amplitudes: Array, foreign: bool) -> OwnError | None:
        """Judge fits at (n, d) points with (n, a) amounts of the vectors, if it can."""

    def width_ratio(self, axis: Array, width: Array) -> float:
        """Return the data's width over that of the stars that it has learnt from, or else 1."""

    def with_true_width(self, spectra: Spectra) -> Spectra:
        """Correct a stated width that it knows to be wrong."""

    @property
    def sharpest(self) -> Emulator:
        """The same at the components' own width, for making spectra but not for fitting them."""
