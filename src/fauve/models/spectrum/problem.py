"""`Problem`: all arms of a block of spectra, as one least-squares problem for each spectrum."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy import uint

from fauve.kernels.jit import Array, kernel
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Constraints, Model, Stopping
from fauve.likelihood.parameters import Parameter, ParameterTable
from fauve.models.spectrum.arm import Arm, Request
from fauve.models.spectrum.settings import OWN_LABELS, SCALE
from fauve.spectra.wavelengths import doppler

Source = Callable[[Arm, Array, Array], Array]
"""Given an arm, k rows and their values of r parameters, gives (k, 1 + r) rows of coefficients."""

# Outliers, an unknown level of noise and ripples are judged from a fit, which they then change.
_MOST_REVIEWS = 4

# The prior of an index is made this many times wider where the data are this many sigmas from it.
# That is for good, so it takes more while the search is still rough.
_LIFTED, _REJECTED_SIGMAS, _REJECTED_SIGMAS_IF_ROUGH = 100.0, 2.0, 3.0

# The data say nothing of an index if they lower its variance by less than this share.
_LEAST_LEARNT = 1e-6


def _interpolated(arm: Arm, rows: Array, points: Array) -> Array:
    return arm.prepared.interpolator(points)


class Problem(Model):
    """n spectra against an emulator, under a user's `given` constraints on the `reported` values.

    A `source` takes the emulator's place. It is a function of the labels and any `extra` unknowns.

    Attributes:
        table: all the parameters.
        labels: the columns of the emulator's, which come first.
        velocities: the columns of the first star's.
        line_signal: (n,) the fall in chi-square that the lines gave in any search for the velocity.
        constraints: on all the parameters, as they are fitted.
    """

    # A step that promises this little moves the parameters by a fifth of a sigma. It is still
    # taken, and what is left after it is far smaller.
    stopping = Stopping(tolerance=0.04, most_evaluations=40)
    line_signal: Array | float = 0.0

    def __init__(
        self,
        reported: Sequence[Parameter],
        arms: Sequence[Arm],
        given: Constraints,
        source: Source = _interpolated,
        extra: Sequence[Parameter] = (),
    ) -> None:
        self.reported, self.arms, self.given, self._source = reported, arms, given, source
        self.emulator, self.settings = arms[0].prepared.emulator, arms[0].settings
        self.table = table = ParameterTable(
            [*reported, *(p for a in arms for p in a.parameters), *extra]
        )
        self.constraints = table.constrain(given)
        self.n_rows, self.size, self.n_reported = len(given.lower), table.size, table.n_reported
        self.grid, self.labels = self.emulator.grid, slice(0, len(self.emulator.labels))
        self.velocities = np.unique(table.columns(v for arm in arms for v in arm.star.velocity))
        inputs = [*self.emulator.labels, *extra]
        self._inputs = [table.columns(inputs)]
        if self.settings.binary:
            names = (f"{p.name}_b" if p.name in OWN_LABELS else p.name for p in inputs)
            self._inputs.append(np.array([table[name] for name in names]))
        self._own = {arm: table.columns(arm.parameters) for arm in arms}
        self._columns = {arm: self._order_of_rows(arm) for arm in arms}

    def _order_of_rows(self, arm: Arm) -> Array:
        """Return the column of each row of an arm's design. Two stars share some."""
        first, second, rest = map(self.table.columns, (arm.star.parameters, arm.second, arm.rest))
        second = np.r_[second[:1], *self._inputs[1:], second[1:]]
        return np.r_[self._inputs[0], first, second, rest, self.size]

    def _request(self, arm: Arm, rows: Array, parameters: Array) -> Request:
        each = np.concatenate([rows] * len(self._inputs))
        points = np.concatenate([parameters.take(columns, axis=1) for columns in self._inputs])
        cells = arm.star.bases.cells(points[:, self.labels], arm.star.cells[each])
        own = parameters.take(self._own[arm], axis=1)
        no_elements = np.empty((len(rows), 0, 2, 0), np.float32)
        return Request(
            np.ascontiguousarray(rows), cells, self._source(arm, each, points), no_elements, own
        )

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        systems = np.zeros((len(rows), self.size + 1, self.size + 1))
        for arm, columns in self._columns.items():
            part = arm.normal_equations(self._request(arm, rows, parameters))
            if len(self.arms) == 1 and columns.tolist() == list(range(self.size + 1)):
                return part
            add_into(part, columns, systems)
        return systems

    def linearise(self, rows: Array, parameters: Array) -> Array:
        designs = []
        for arm in self.arms:
            part, columns = self.linearise_arm(arm, rows, parameters)
            designs.append(np.zeros((len(rows), self.size + 1, part.shape[2]), np.float32))
            _add_rows(part, columns, designs[-1])
        return designs[0] if len(designs) == 1 else np.concatenate(designs, axis=2)

    def linearise_arm(self, arm: Arm, rows: Array, parameters: Array) -> tuple[Array, Array]:
        """Return the rows of `linearise` that are not zero in one arm, and which rows they are."""
        return arm.linearise(self._request(arm, rows, parameters)), self._columns[arm]

    def residuals(self, arm: Arm, rows: Array, parameters: Array) -> Array:
        """Return the (k, pixels) last row of `linearise_arm` alone."""
        return arm.residuals(self._request(arm, rows, parameters))

    def nuisance_penalty(self, parameters: Array) -> Array:
        """Return (n,) what the priors of the parameters that are not reported add to chi-square."""
        r = self.n_reported
        return Constraints(*(array[:, r:] for array in self.constraints)).penalty(parameters[:, r:])

    def predict(self, arm: Arm, rows: Array, parameters: Array, continuum: bool = True) -> Array:
        """Return one arm's (k, pixels) model flux, in the units of its `pixels.flux`."""
        return arm.predict(self._request(arm, rows, parameters), continuum)

    def misfit(self, rows: Array, parameters: Array) -> Array:
        parts = [a.continuum_equations(self._request(a, rows, parameters)) for a in self.arms]
        return np.sum([part[:, -1, -1] for part in parts], axis=0)

    def fit_continuum(self, rows: Array, parameters: Array) -> None:
        """Set the continua in `parameters` to their best values, given the rest."""
        for arm in self.arms:
            if len(terms := self.table.columns(arm.terms)):
                parameters[:, terms] = 0
                system = arm.continuum_equations(self._request(arm, rows, parameters))
                nothing = np.zeros((len(rows), len(terms)))
                inverse = error_matrix(system[:, :-1, :-1], nothing, nothing != 0)
                inverse[np.isinf(inverse)] = 0
                parameters[:, terms] = np.sum(inverse * system[:, None, -1, :-1], axis=2)

    def shifts(self, arm: Arm, parameters: Array) -> Array:
        """Return an arm's (k,) shifts in ln(wavelength), which are 0 if it has no velocity."""
        return doppler(parameters[:, self.table.columns(arm.star.velocity)].sum(axis=1))

    def place(self, parameters: Array, line_signal: Array | float = 0.0) -> None:
        """Fix what depends on the velocities in (n, m) parameters. Any fit must follow this."""
        self.line_signal = line_signal
        for arm in self.arms:
            arm.place(self.shifts(arm, parameters))

    def classify(self, rows: Array, parameters: Array) -> Array:
        """Give some rows the emulator's errors for their (k, m) parameters. Tell which changed."""
        points = parameters[:, self.labels]
        return np.any(
            [a.classify(rows, points, self.shifts(a, parameters)) for a in self.arms], axis=0
        )

    def unsettled(self) -> Array:
        """Tell which rows have weights that depend on their fit."""
        return self.arms[0].noise.unsettled() | bool(self.settings.velocities)

    def settle(
        self,
        rows: Array,
        parameters: Array,
        refit: Callable[[Array], None],
        curvature: Array | None = None,
        rough: bool = False,
    ) -> None:
        """Review the weights of some rows, and have `refit` update (n, m) parameters, in turn.

        An (n, m, m) `curvature` that it updates too spares an evaluation. The parameters may
        come from a `rough` search.
        """
        if len(moved := rows[self.classify(rows, parameters[rows])]):
            parameters[moved[:, None], self.table.columns(self.arms[0].prepared.amplitudes)] = 0
            refit(moved)
        rows = rows[self.unsettled()[rows]]
        n_parameters = (self.size - len(self.arms[0].prepared.amplitudes)) / len(self.arms)
        for turn in range(_MOST_REVIEWS):
            if not len(rows):
                break
            here, bend = parameters[rows], None if curvature is None else curvature[rows]
            changed = self.lift_priors(rows, here, bend, rough and not turn)
            for arm in self.arms:
                fitted = self.predict(arm, rows, here)
                changed |= arm.review(rows, fitted, self.shifts(arm, here), n_parameters)
            if len(rows := rows[changed]):
                refit(rows)

    def lift_priors(
        self, rows: Array, parameters: Array, curvature: Array | None, rough: bool = False
    ) -> Array:
        """Free the indices whose priors the data reject. Tell which of the rows had any."""
        columns, sizes, limits = (
            self.table.indices,
            self.table.index_sizes,
            self.constraints.select(rows),
        )
        if not len(columns):
            return np.zeros(len(rows), bool)
        if curvature is None:
            curvature = self.normal_equations(rows, parameters)[:, :-1, :-1]
        inverse = error_matrix(curvature, limits.precision, limits.fixed, len(columns), columns[0])
        values, errors = self.free_indices(rows, parameters, np.diagonal(inverse, axis1=1, axis2=2))
        values = np.where(
            [self.table.parameters[j].index == "either" for j in columns], np.abs(values), values
        )
        precision, lifted = limits.precision[:, columns], (_LIFTED * sizes) ** -2
        sigmas = _REJECTED_SIGMAS_IF_ROUGH if rough else _REJECTED_SIGMAS
        rejected = (values > sigmas * np.hypot(errors, sizes)) & (precision > lifted)
        self.constraints.precision[rows[:, None], columns] = np.where(rejected, lifted, precision)
        return np.count_nonzero(rejected, axis=1) > 0

    def free_indices(
        self, rows: Array | slice, parameters: Array, variance: Array
    ) -> tuple[Array, Array]:
        """Return the indices and their errors as the data alone give them, or NaN, from a fit's."""
        learnt = 1 - variance * self.constraints.precision[rows][:, self.table.indices]
        learnt = np.where(learnt > _LEAST_LEARNT, learnt, np.nan)
        return parameters[:, self.table.indices] / learnt, np.sqrt(variance / learnt)

    def to_reported(self, parameters: Array) -> Array:
        """Return the reported values, from (n, ..., r or m) fitted ones."""
        values = self.table.to_reported(parameters)
        if SCALE in self.reported:
            values[..., self.reported.index(SCALE)] *= self._to_scale(values[..., self.labels])[0]
        return values

    def reported_covariance(self, parameters: Array, covariance: Array) -> Array:
        """Return the covariance of the reported values, from the (n, r, r) one of the fitted."""
        if not (len(self.table.squared) or SCALE in self.reported):
            return covariance
        jacobian, infinite = self.table.jacobian(parameters, covariance), np.isinf(covariance)
        if SCALE in self.reported:
            j, (factor, log_slope) = (
                self.reported.index(SCALE),
                self._to_scale(parameters[:, self.labels]),
            )
            jacobian[:, j, j] = factor
            jacobian[:, j, self.labels] = (factor * parameters[:, j])[:, None] * log_slope
        moved = jacobian @ np.where(infinite, 0, covariance) @ jacobian.mT
        return np.where(infinite, np.inf, moved)

    def _to_scale(self, points: Array) -> tuple[Array, Array]:
        """Return the reported over the fitted scale at (n, ..., d) points, and its log's slopes."""
        arm = self.arms[0]
        factor = arm.pixels.scale.reshape(-1, *[1] * (points.ndim - 2)) / self.emulator.unit
        if arm.prepared.log_scale is None:
            return factor, np.zeros_like(points)
        log_scale = arm.prepared.log_scale(points.reshape(-1, points.shape[-1]))[:, :, 0].astype(
            float
        )
        return factor * np.exp(-log_scale[:, 0]).reshape(points.shape[:-1]), -log_scale[:, 1:]


@kernel
def _add_rows(parts: Array, columns: Array, designs: Array) -> None:
    for i in range(len(parts)):
        for j, row in enumerate(columns):
            for p in range(parts.shape[2]):
                designs[i, row, p] += parts[i, j, p]


@kernel
def add_into(parts: Array, columns: Array, systems: Array) -> None:
    """Add (k, s, s) normal equations to larger ones, in which they have these (s,) columns."""
    for i in range(len(parts)):
        for j, row in enumerate(columns):
            for k, column in enumerate(columns):
                systems[i, uint(row), uint(column)] += parts[i, j, k]
