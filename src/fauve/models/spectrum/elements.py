"""`ElementProblem`: a block of spectra whose models also respond to single elements."""

from dataclasses import replace

import numpy as np

from fauve.emulators.synthetic import smoothed
from fauve.errors import FauveError
from fauve.grid import Grid
from fauve.grid.responses import ALPHA_ELEMENTS, IRON, MICROTURBULENCE, Responses, bend, ratio_name
from fauve.kernels.jit import Array, step
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.model import Constraints
from fauve.likelihood.parameters import Parameter
from fauve.models.spectrum.arm import Arm, Request
from fauve.models.spectrum.preparing.prepared import PreparedGrid
from fauve.models.spectrum.problem import Problem
from fauve.spectra.wavelengths import FWHM_PER_SIGMA, convert_medium

SPREAD = 0.22
"""The prior's width in dex, about the ratio that is usual for the star's labels."""

# The prior is Student's t with this many degrees of freedom, so it lets odd stars go.
_TAILS = 4.0

# A prior that keeps more than this share of its weight is not worth another search.
_LOOSENED = 0.8

# Iron's offset is from the metals in the atmosphere, and the elements that have no responses.
_MARGINALISED = {
    IRON: Parameter("iron offset", "dex", (-0.5, 0.5), (0, 0.1), reported=False),
    MICROTURBULENCE: Parameter("turbulence offset", "km / s", (-2, 3), (0, 0.5), reported=False),
}

# Half of a vector's worth is claimed where elements explain this much of it for each part left.
_HALF_CLAIMED = 0.2

# Responses that are broader than the data by more than this would miss the lines' shapes.
_BROADEST = 1.15


def ratio(element: str) -> Parameter:
    """Return the parameter for an element's ratio to iron."""
    return Parameter(ratio_name(element), "dex", (-2.0, 2.5), flagged=False)


def free_elements(grid: Grid) -> list[str]:
    """Return the elements that a grid has responses to, less any that are among its labels."""
    found = grid.responses.elements if grid.responses else ()
    return [e for e in found if e not in _MARGINALISED and ratio_name(e) not in grid.names]


class ElementProblem(Problem):
    """A problem that has been fitted, with all of its grid's elements set free.

    The parameters are whole ratios to iron. An element's offset from the grid's own models is its
    ratio less any [alpha/Fe] and zero point. The offsets of iron and microturbulence follow
    those of the e elements. Each spectrum has the responses of the labels at which it was last
    anchored, since they change too slowly to matter within one search.

    Attributes:
        elements: their symbols, and `ratios`, their columns, which end the reported ones.
        precision: (n, e) of the priors on their offsets, or 0 where the user's take their place.
        coefficients, errors: of each spectrum's responses, as in `Local`.
    """

    def __init__(self, plain: Problem, given: Constraints | None = None) -> None:
        """`given` is (n, e), on the ratios. The two problems share their noise."""
        grid, n = plain.grid, plain.n_rows
        assert grid.responses is not None
        self.responses, self.elements = grid.responses, free_elements(grid)
        metals = [grid.names.index(name) for name in ("mh", "feh") if name in grid.names][:1]
        hidden = [IRON] * len(metals) + [MICROTURBULENCE] * (MICROTURBULENCE not in grid.names)
        hidden = [name for name in hidden if name in self.responses.elements]
        self._moved = self.elements + hidden
        self.chosen = list(map(self.responses.elements.index, self._moved))
        ratios = list(map(ratio, self.elements))
        extra = ratios + [_MARGINALISED[name] for name in hidden]
        arms = [
            arm.responding(arm.prepared.cached(_components, *self.chosen)) for arm in plain.arms
        ]
        pairs = zip(plain.given, given or Constraints.none(n, len(ratios)), strict=True)
        # The ratios take over from [alpha/Fe], which is then only the centre of their priors.
        first = [replace(p, flagged=p.name != "alpha") for p in plain.reported]
        super().__init__([*first, *ratios], arms, Constraints(*map(np.hstack, pairs)), _star, extra)
        self.line_signal = plain.line_signal
        self._plain, self._extra = map(self.table.columns, (plain.table.parameters, extra))
        self.ratios, own = slice(plain.n_reported, self.n_reported), self.constraints
        own.precision[:, self._plain] = plain.constraints.precision
        self.precision = SPREAD**-2 * ((own.precision == 0) & ~own.fixed)[:, self.ratios]
        is_alpha = [p.name == "alpha" for p in self.table.parameters]
        self._enhancement = np.outer(np.isin(self._moved, ALPHA_ELEMENTS), is_alpha).astype(float)
        self._to_offsets = np.eye(self.size)[self._extra] - self._enhancement
        # In some columns, the arms are asked about less: what other parameters already include.
        self._lowered, included = self._extra, self._enhancement.copy()
        if IRON in hidden:  # The label is [Fe/H], so more iron leaves less of the other metals.
            iron = np.eye(self.size)[self._extra[len(ratios)]]
            included[: len(ratios)] -= iron
            self._lowered, included = np.r_[self._extra, metals], np.vstack([included, iron])
        self._included = np.tile(included, (n, 1, 1))
        self.coefficients = np.zeros((n, len(extra), *self.responses.shapes.shape[2:]), np.float32)
        self._zero, self._pivot, self._bent, self.errors = np.zeros((4, n, len(extra)))

    def start(self, fitted: Array) -> Array:
        """Anchor all the rows at their fits without elements, and return those as (n, m) values."""
        start = np.zeros((self.n_rows, self.size))
        start[:, self._plain] = np.nan_to_num(fitted)
        self.anchor(start)
        start[:, self._extra] -= self.offsets(np.arange(self.n_rows), start)
        return start.clip(*self.constraints[:2])

    def anchor(self, parameters: Array) -> None:
        """Give the rows the responses of their (n, m) parameters."""
        points, prepared = parameters[:, self.labels], self.arms[0].prepared
        local = self.responses.at(self.responses.labels_of(self.grid.names, points))
        unit = np.full(self.n_rows, self.emulator.unit)
        if prepared.log_scale is not None and prepared.degree >= 0:
            unit *= np.exp(prepared.log_scale(points)[:, 0, 0])
        self.coefficients[:] = local.coefficients[:, self.chosen] / unit[:, None, None, None]
        self.errors[:] = local.error[:, self.chosen]
        self._zero[:] = local.zero[:, self.chosen] * self.responses.are_calibrated_for(self.grid)
        # A star with more [alpha/Fe] than the responses' models is further along their curves.
        self._pivot[:] = _times(self._enhancement, parameters)
        self._pivot -= local.alpha[:, None] * self._enhancement.sum(axis=1)
        self._bent[:] = bend(self._pivot, self._moved)[0]

    def claim_vectors(self, parameters: Array, curvature: Array) -> None:
        """Count what looks like an element in the emulator's vectors as part of that element.

        The vectors were learnt from stars with abundances of their own. A fit's (n, m, m) curvature
        shows what each is worth in dex. The (n, m) parameters change to keep the same models.
        """
        vectors, e = self.table.columns(self.arms[0].prepared.amplitudes), len(self.elements)
        if not len(vectors):
            return
        held, precision = self.constraints.fixed, self.constraints.precision.copy()
        held[:, self.ratios], others = False, np.delete(np.arange(self.size), vectors)
        precision[:, self.ratios] = SPREAD**-2 * (self.precision == 0)
        upper, own = curvature.take(others, axis=1), curvature[:, vectors[:, None], vectors]
        inverse = error_matrix(upper.take(others, axis=2), precision[:, others], held[:, others])
        inverse, coupling = (
            np.nan_to_num(inverse, copy=False, posinf=0),
            upper.take(vectors, axis=2),
        )
        moves = inverse @ coupling
        worth, spread = moves[:, self.ratios], inverse[:, self.ratios, self.ratios]
        explained = worth.mT @ np.linalg.solve(spread + 1e-12 * np.eye(e), worth)
        left = own - coupling.mT @ moves + np.eye(len(vectors))
        # A mixture of vectors that the elements hardly explain is some other error of the models.
        worth = worth @ np.linalg.solve(explained + _HALF_CLAIMED * left, explained)
        self._included[:, :e, vectors] = worth
        parameters[:, self.ratios] += _times(worth, parameters[:, vectors])

    def classify(self, rows: Array, parameters: Array) -> Array:
        """Each star keeps the vectors that it had without elements, whose worth is claimed."""
        return np.zeros(len(rows), bool)

    def loosen(self, rows: Array, parameters: Array) -> Array:
        """Widen the priors of far-out ratios, as Student's t does. Tell which rows have one."""
        squares = self.offsets(rows, parameters)[:, : len(self.elements)] ** 2
        variance = np.maximum((_TAILS * SPREAD**2 + squares) / (_TAILS + 1), SPREAD**2)
        before, self.precision[rows] = self.precision[rows], (self.precision[rows] > 0) / variance
        return np.count_nonzero(self.precision[rows] < _LOOSENED * before, axis=1) > 0

    def offsets(self, rows: Array, parameters: Array) -> Array:
        """Return how far each element, and each that is marginalised, is from the grid's models."""
        return _times(self._to_offsets, parameters) - self._zero[rows]

    def prior(self, rows: Array) -> Array:
        """Return the (k, r, r) curvature of the priors on the offsets."""
        slopes = self._to_offsets[: len(self.elements), : self.n_reported]
        return slopes.T * self.precision[rows, None] @ slopes

    def penalty(self, rows: Array, parameters: Array) -> Array:
        """Return (k,) what those priors add to chi-square."""
        offsets = self.offsets(rows, parameters)[:, : len(self.elements)]
        return np.sum(self.precision[rows] * offsets**2, axis=1)

    def changes(self, rows: Array, parameters: Array) -> Array:
        """Return `Request.responses`."""
        return self._changes(rows, self._asked(rows, parameters))

    def _changes(self, rows: Array, asked: Array) -> Array:
        added, before = asked[:, self._extra] - self._zero[rows], self._bent[rows]
        bent, slope = bend(self._pivot[rows] + added, self._moved)
        weights = np.stack([added, bent - before, np.ones_like(slope), slope], axis=2, dtype="f4")
        return weights.reshape(*added.shape, 2, 2) @ self.coefficients[rows]

    def _asked(self, rows: Array, parameters: Array) -> Array:
        asked = parameters.copy()
        asked[:, self._lowered] -= _times(self._included[rows], parameters)
        return asked

    def _request(self, arm: Arm, rows: Array, parameters: Array) -> Request:
        asked = self._asked(rows, parameters)
        return super()._request(arm, rows, asked)._replace(responses=self._changes(rows, asked))

    def normal_equations(self, rows: Array, parameters: Array) -> Array:
        systems, included = super().normal_equations(rows, parameters), self._included[rows]
        _subtract(included, self._lowered, systems)
        systems = systems.mT.copy()  # Columns are slow to work on in place.
        _subtract(included, self._lowered, systems)
        r, e = self.n_reported, len(self.elements)
        offsets = self.offsets(rows, parameters)[:, :e]
        uphill = _times(self._to_offsets[:e, :r].T, pull := self.precision[rows] * offsets)
        systems[:, :r, :r] += self.prior(rows)
        systems[:, -1, :r] -= uphill
        systems[:, :r, -1] -= uphill
        systems[:, -1, -1] += np.sum(pull * offsets, axis=1)
        return systems

    def linearise_arm(self, arm: Arm, rows: Array, parameters: Array) -> tuple[Array, Array]:
        design, columns = super().linearise_arm(arm, rows, parameters)
        sources = (columns == self._lowered[:, None]).argmax(axis=1)
        _subtract(
            self._included[rows].take(columns[:-1], axis=2).astype(np.float32), sources, design
        )
        return design, columns

    def misfit(self, rows: Array, parameters: Array) -> Array:
        return super().misfit(rows, parameters) + self.penalty(rows, parameters)


@step
def _subtract(included: Array, sources: Array, derivatives: Array) -> None:
    """Take from each of m rows of derivatives what (k, s, m) `included` gives it of s `sources`.

    This works in place, so a row that loses something must itself be taken from no other.
    """
    for i in range(len(derivatives)):
        for j in range(len(sources)):
            taken = derivatives[i, sources[j]]
            for row in range(included.shape[2]):
                share, left = included[i, j, row], derivatives[i, row]
                for p in range(len(left) if share else 0):
                    left[p] -= share * taken[p]


def _times(matrices: Array, vectors: Array) -> Array:
    """Multiply row by row, so that no row's rounding depends on the others."""
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _star(arm: Arm, rows: Array, points: Array) -> Array:
    return arm.prepared.interpolator(points[:, : len(arm.prepared.emulator.labels)])


def _components(prepared: PreparedGrid, *chosen: int) -> Array:
    """Return some of the responses' components, as the kernels read them."""
    responses, axis = prepared.emulator.grid.responses, prepared.axis
    assert responses is not None
    medium = prepared.emulator.medium or prepared.emulator.grid.medium
    own = np.log(convert_medium(responses.wavelength, responses.medium, medium))
    _check_width(responses, own, prepared)
    rows = responses.components[list(chosen)].astype(np.float32)
    moved = smoothed(rows.reshape(-1, len(own)), own, responses.line_width, axis, prepared.width)
    moved *= (axis >= own[0]) & (axis <= own[-1])
    return prepared.for_kernels(moved.reshape(*rows.shape[:2], -1))


def _check_width(responses: Responses, axis: Array, prepared: PreparedGrid) -> None:
    width = np.interp(prepared.axis, axis, responses.line_width).mean()
    if prepared.width.any() and width > _BROADEST * prepared.width.mean():
        own, needed = 1 / (FWHM_PER_SIGMA * np.array([width, prepared.width.mean()]))
        raise FauveError(
            f"the elements' responses have R = {own:.0f}, but these spectra are fitted at "
            f"{needed:.0f}; smooth the spectra, or use a grid that does, such as 'optical'"
        )
