"""`SpectrumModel`: all arms of a block of spectra, as one least-squares problem for each."""

from collections.abc import Callable, Sequence

import numpy as np

from fauve.kernels.jit import Array, kernel
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Model, Stopping
from fauve.models.spectrum.arm import Arm
from fauve.models.spectrum.setup import doppler

Source = Callable[[Arm, Array, Array], Array]
"""Given an arm, k rows and their (k, r) leading parameters, returns (k, 1 + r, components)."""


def _interpolated(arm: Arm, rows: Array, points: Array) -> Array:
    return arm.prepared.interpolator(points)


class SpectrumModel(Model):
    """A block of spectra against a grid.

    The parameters are, in order: the grid's, the velocities, the squares of the broadenings, each
    arm's continuum, and the nuisance amplitudes. Each has a slice of that name. The amplitudes have
    unit priors, and are those of a calibration's `patterns` and then of the airglow.

    Args:
        arms: those that meet the grid.
        numbers: which arm of the spectra each one is.
        n_arms: how many arms the spectra have.
        source: takes the place of the grid's interpolator, with `n_leading` parameters of its own.
    """

    # A step that promises this little moves the parameters by a fifth of a sigma. It is still
    # taken, and what is left after it is far smaller.
    stopping = Stopping(tolerance=0.04, most_evaluations=40)

    def __init__(
        self,
        arms: Sequence[Arm],
        numbers: Sequence[int],
        n_arms: int,
        source: Source = _interpolated,
        n_leading: int | None = None,
    ) -> None:
        self.arms, self.numbers, self.n_arms, self.source = arms, numbers, n_arms, source
        self.grid, self.options = arms[0].prepared.grid, arms[0].prepared.options
        self.n_rows = len(arms[0].pixels.flux)
        self.size = 0
        self.leading = self._take(len(self.grid.names) if n_leading is None else n_leading)
        self.velocities = self._take(len(self.options.velocity_names(n_arms)))
        self.broadenings = self._take(len(self.options.broadenings))
        if self.options.continuum == "scale":
            self.continua = [self._take(1)] * len(arms)
        else:
            self.continua = [self._take(arm.n_terms) for arm in arms]
        self.patterns = self._take(len(arms[0].prepared.nuisance))
        # Like exposures share their airglow, as in their sum, or many would make the fit too large.
        counts = {arm.prepared.setup: arm.airglow.n_vectors for arm in arms}
        shared = {setup: self._take(count) for setup, count in counts.items()}
        airglows = [shared[arm.prepared.setup] for arm in arms]
        self.nuisance = slice(self.patterns.start, self.size)
        self.n_reported = self.leading.stop + len(self.options.names(n_arms))
        self._local = [
            np.r_[self.patterns, self.broadenings, self.velocity_of(i), terms, glow].astype(int)
            for i, (terms, glow) in enumerate(zip(self.continua, airglows, strict=True))
        ]
        self._columns = [np.r_[self.leading, local, self.size] for local in self._local]
        self._in_order = len(arms) == 1 and np.array_equal(self._columns[0], range(self.size + 1))

    def _take(self, count: int) -> slice:
        self.size += count
        return slice(self.size - count, self.size)

    def with_source(self, source: Source, n_leading: int) -> "SpectrumModel":
        """Return the same spectra against another function of `n_leading` parameters."""
        return SpectrumModel(self.arms, self.numbers, self.n_arms, source, n_leading)

    def velocity_of(self, arm: int) -> slice:
        """Return which parameter, if any, is the velocity of arms[arm]."""
        if not self.options.velocity_per_arm:
            return self.velocities
        index = self.velocities.start + self.numbers[arm]
        return slice(index, index + 1)

    def shifts(self, arm: int, parameters: Array) -> Array:
        """Return arms[arm]'s (k,) shifts in ln(wavelength), which are 0 if it has no velocity."""
        return doppler(parameters[:, self.velocity_of(arm)].sum(axis=1))

    def _arguments(self, arm: int, rows: Array, parameters: Array) -> tuple[Array, Array, Array]:
        coefficients = self.source(self.arms[arm], rows, parameters[:, self.leading])
        return rows, coefficients, parameters.take(self._local[arm], axis=1)

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        parts = (
            a.normal_equations(*self._arguments(i, rows, parameters))
            for i, a in enumerate(self.arms)
        )
        if self._in_order:
            return next(parts)
        systems = np.zeros((len(rows), self.size + 1, self.size + 1))
        for part, columns in zip(parts, self._columns, strict=True):
            _add_into(part, columns, systems)
        return systems

    def linearise(self, rows: Array, parameters: Array) -> Array:
        designs = []
        for i in range(len(self.arms)):
            part, columns = self.linearise_arm(i, rows, parameters)
            designs.append(np.zeros((len(rows), self.size + 1, part.shape[2]), np.float32))
            designs[-1][:, columns] = part
        return np.concatenate(designs, axis=2)

    def linearise_arm(self, arm: int, rows: Array, parameters: Array) -> tuple[Array, Array]:
        """Return the rows of `linearise` that are not zero in one arm, and which rows they are."""
        return self.arms[arm].linearise(*self._arguments(arm, rows, parameters)), self._columns[arm]

    def predict(self, arm: int, rows: Array, parameters: Array) -> Array:
        """Return one arm's (k, pixels) model flux, in the units of its `pixels.flux`."""
        return self.arms[arm].predict(*self._arguments(arm, rows, parameters))

    def misfit(self, rows: Array, parameters: Array) -> Array:
        arms = enumerate(self.arms)
        parts = [arm.continuum_equations(*self._arguments(i, rows, parameters)) for i, arm in arms]
        return np.sum([part[:, -1, -1] for part in parts], axis=0)

    def fit_continuum(self, rows: Array, parameters: Array) -> None:
        """Set the continua in `parameters` to their best values, given the rest."""
        for i, (arm, terms) in enumerate(zip(self.arms, self.continua, strict=True)):
            if arm.n_terms:
                parameters[:, terms] = 0
                system = arm.continuum_equations(*self._arguments(i, rows, parameters))
                nothing = np.zeros((len(rows), arm.n_terms))
                inverse = error_matrix(system[:, :-1, :-1], nothing, nothing != 0)
                inverse[np.isinf(inverse)] = 0
                parameters[:, terms] = np.sum(inverse * system[:, None, -1, :-1], axis=2)


@kernel
def _add_into(parts: Array, columns: Array, systems: Array) -> None:
    for i in range(len(parts)):
        for j, row in enumerate(columns):
            for k, column in enumerate(columns):
                systems[i, row, column] += parts[i, j, k]
