"""What reference stars have taught about a grid, as it is stored with the grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from fauve.kernels.jit import Array


@dataclass(frozen=True, eq=False)
class Calibration:
    """A correction to the models, and what is known of the errors that remain.

    Fluxes are in the units of the grid's components, so a model's own scale multiplies them.

    Attributes:
        wavelength: (p,) at rest, in the grid's medium. Fits keep within it.
        line_width: (p,) of the reference spectra. Sharper data are smoothed to it.
        sharpness: how many times sharper the reference spectra proved than they stated.
        weights: (n_nodes, t). The correction to the nodes' models is weights @ correction.
        correction: (t, p).
        nuisance: (a, p) the principal components of what the correction leaves, each as large as
            one sigma of its amplitude.
        scatter: the rms of what those leave in turn, relative to the flux.
        floor: (d, d) the covariance of the parameters that no amount of signal removes.
        log_neighbours: (n_nodes,) ln of the number of reference stars that are like each node.
        uncalibrated: (d,) the error of each parameter with the plain models.
        strangest: the largest mean square of the nuisance amplitudes that counts as a good fit.
        prior: (2, d) mean and sigma of a weak prior on each parameter, or NaN for none.
        record: how it was made and how well it does, in values that JSON can hold.
    """

    wavelength: Array
    line_width: Array
    sharpness: float
    weights: Array
    correction: Array
    nuisance: Array
    scatter: float
    floor: Array
    log_neighbours: Array
    uncalibrated: Array
    strangest: float
    prior: Array
    record: Mapping[str, Any] = field(default_factory=dict)

    def arrays(self) -> dict[str, Any]:
        """Return everything that affects a fit, by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "record"}
