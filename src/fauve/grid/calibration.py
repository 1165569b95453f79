"""What reference stars have taught about a grid, as it is stored with the grid."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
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
        nuisance: (c, a, p) the principal components of what the correction leaves in each of c
            kinds of star, each as large as one sigma of its amplitude. One kind may be (a, p).
        scatter: the rms of what those leave in turn, relative to the flux.
        floor: (c, d, d) or (d, d), the covariance of the parameters that no signal removes.
        log_neighbours: (n_nodes,) ln of the number of reference stars that are like each node.
        uncalibrated: (d,) the error of each parameter with the plain models.
        strangest: the largest mean square of the nuisance amplitudes that counts as a good fit.
        prior: (2, d) mean and sigma of a weak prior on each parameter, or NaN for none.
        record: how it was made and how well it does, in values that JSON can hold.
        kinds: (n_nodes,) the kind of star of each node, where there are several.
        local_scatter: (c, p) what adds to `scatter` in quadrature, in each pixel of each kind.
        foreign_floor: (d, d) what another instrument adds to the floor. By default it doubles it.
        own_width: the references' line width before they were smoothed, as a share of `line_width`.
            Spectra whose width is far from that are taken to be from another instrument.
        local_error: (n_nodes, d) what adds to the floor of its kind at each node, in quadrature.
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
    kinds: Array | None = None
    local_scatter: Array | None = None
    foreign_floor: Array | None = None
    own_width: float | None = None
    local_error: Array | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Tells one calibration from another, whatever floors have since been added."""
        return hashlib.sha256(self.nuisance.tobytes()).hexdigest()[:16]

    def arrays(self) -> dict[str, Any]:
        """Return everything that affects a fit, by name."""
        found = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "record"}
        return {name: value for name, value in found.items() if value is not None}
