"""The model of one arm, as residuals and a Jacobian on the data's pixels.

For each spectrum, a matrix product expands the model and its derivatives on the prepared grid's
pixels. Unless those are the data's pixels, operators then broaden and shift them. Last come the
continuum, the weights and any airglow. All of it happens while that spectrum's rows are in cache.
"""

from typing import NamedTuple

import numpy as np

from fauve.kernels.jit import LANES, Array, aligned, kernel, step
from fauve.kernels.products import combine, combine_one, gram
from fauve.kernels.vectors import prefetch
from fauve.models.spectrum import operators
from fauve.models.spectrum.airglow import Airglow, add_airglow
from fauve.models.spectrum.equal import EqualErrors
from fauve.models.spectrum.operators import blur, broaden, gather, interpolate, locate
from fauve.models.spectrum.options import LARGEST_BROADENING
from fauve.models.spectrum.pixels import Pixels
from fauve.models.spectrum.prepared import PreparedGrid
from fauve.models.spectrum.ripple import Ripples, whiten
from fauve.spectra.wavelengths import SPEED_OF_LIGHT


class _Optics(NamedTuple):
    """What all spectra of the arm share. `pixel_size` is in km/s, or 0 on the data's pixels."""

    components: Array
    nuisance: Array
    profiles: Array
    pixel_size: float
    n_velocities: int
    n_terms: int


class _Data(NamedTuple):
    """The fields of `Pixels` and `Arm` that the kernel reads."""

    flux: Array
    root_weight: Array
    position: Array
    abscissa: Array
    blur: Array
    frame: Array
    gains: Array
    airglow: Airglow


class _Work(NamedTuple):
    """Scratch space. `rows` holds the model, its derivatives and the residuals, on the pixels."""

    rows: Array
    lattice: Array
    windows: Array
    gathered: Array
    fours: Array
    knots: Array
    weights: Array
    terms: Array
    taps: Array
    scratch: Array


class Arm:
    """One arm of a block of spectra, with the grid that was prepared for it.

    Its parameters come in two parts. `coefficients`, (k, 1 + r, components), hold the model and
    its derivatives along any r directions. `local`, (k, n_local), holds in turn the amplitudes of
    the nuisance vectors, the squares of the broadenings, the velocity, the continuum's terms and
    the amplitudes of the airglow's vectors.

    Attributes:
        frame: (n, 2) the centre and the half-width of each continuum's span.
        covered: (n, 2) the range of `pixels.position` that the grid covers at each velocity.
        blur: what `lacking_variance` gives at each velocity.
    """

    def __init__(self, prepared: PreparedGrid, pixels: Pixels) -> None:
        self.prepared, self.pixels = prepared, pixels
        options = prepared.options
        self.n_terms = prepared.degree + 1
        self.optics = _Optics(
            prepared.components,
            prepared.nuisance,
            np.array([operators.PROFILES[name] for name in options.broadenings], np.int64),
            prepared.pixel_size * SPEED_OF_LIGHT,
            int(options.velocities is not None),
            self.n_terms,
        )
        self.frame = np.zeros((len(pixels.flux), 2), np.float32)
        self.covered = np.tile([-np.inf, np.inf], (len(pixels.flux), 1))
        self.blur = np.empty((0, 0), np.float32)
        self.airglow = Airglow.of(prepared, pixels)
        self.ripples = Ripples(prepared, pixels, self.airglow.share)
        self._equal: EqualErrors | None = None
        self._work: dict[int, _Work] = {}

    def frame_continuum(self) -> None:
        """Span each continuum over the pixels that are in use, which keeps its terms distinct."""
        if self.n_terms > 1:
            _frame(self.pixels.abscissa, self.pixels.root_weight, self.frame)

    def normal_equations(self, rows: Array, coefficients: Array, local: Array) -> Array:
        """Return (k, r + n_local + 1, r + n_local + 1), as `Model.normal_equations` does."""
        size = coefficients.shape[1] + local.shape[1]
        systems = np.empty((len(rows), size, size))
        if self._equal is None and EqualErrors.suits(self.prepared):
            self._equal = EqualErrors(self.prepared, self.pixels)
        if self._equal is None or not (short := self._equal.weight[rows] > 0).any():
            return self._evaluate(rows, coefficients, local, systems=systems)
        if short.all():
            return self._equal.normal_equations(rows, coefficients)
        systems[short] = self._equal.normal_equations(rows[short], coefficients[short])
        systems[~short] = self.normal_equations(rows[~short], coefficients[~short], local[~short])
        return systems

    def linearise(self, rows: Array, coefficients: Array, local: Array) -> Array:
        """Return (k, r + n_local + 1, pixels), as `Model.linearise` does."""
        shape = len(rows), coefficients.shape[1] + local.shape[1], self.pixels.flux.shape[1]
        return self._evaluate(rows, coefficients, local, designs=aligned(*shape))

    def continuum_equations(self, rows: Array, coefficients: Array, local: Array) -> Array:
        """Return the normal equations of the continuum's terms alone."""
        systems = np.empty((len(rows), self.n_terms + 1, self.n_terms + 1))
        return self._evaluate(rows, coefficients[:, :1], local, systems=systems, derivatives=False)

    def predict(self, rows: Array, coefficients: Array, local: Array) -> Array:
        """Return the (k, pixels) model flux, in the units of `pixels.flux`."""
        models = aligned(len(rows), self.pixels.flux.shape[1])
        return self._evaluate(rows, coefficients[:, :1], local, models=models, derivatives=False)

    def _evaluate(
        self,
        rows: Array,
        coefficients: Array,
        local: Array,
        derivatives: bool = True,
        **wanted: Array,
    ) -> Array:
        pixels = self.pixels
        seen = pixels.flux, pixels.root_weight, pixels.position, pixels.abscissa
        data = _Data(*seen, self.blur, self.frame, self.ripples.gains, self.airglow)
        work = self._workspace(coefficients.shape[1] + local.shape[1] + 1)
        rows, coefficients, local = map(np.ascontiguousarray, (rows, coefficients, local))
        _evaluate(
            rows,
            coefficients,
            local,
            derivatives,
            self.optics,
            data,
            work,
            *(_UNWANTED | wanted).values(),
        )
        return next(iter(wanted.values()))

    def _workspace(self, n_rows: int) -> _Work:
        if n_rows not in self._work:
            width, size = self.pixels.flux.shape[1], self.optics.pixel_size
            rows = aligned(n_rows, width)
            lattice = aligned(n_rows, self.optics.components.shape[1]) if size else rows
            widest = max(LARGEST_BROADENING.values()) * operators.GAUSSIAN_REACH
            n_taps = 2 * int(1.1 * widest / size) + 16 if len(self.optics.profiles) else 0
            fours = aligned(4 * width)
            self._work[n_rows] = _Work(
                rows=rows,
                lattice=lattice,
                windows=operators.windows(lattice),
                gathered=fours.view(np.complex128),
                fours=fours,
                knots=np.empty(width, np.uint32),
                weights=aligned(8, width),
                terms=aligned(self.n_terms + 2, width),
                taps=aligned(2, max(n_taps, len(self.optics.nuisance))),
                scratch=aligned(lattice.shape[1] + n_taps),
            )
        return self._work[n_rows]


_UNWANTED: dict[str, Array] = {
    "systems": np.empty((0, 0, 0)),
    "designs": np.empty((0, 0, 0), np.float32),
    "models": np.empty((0, 0), np.float32),
}


@kernel
def _evaluate(
    rows: Array,
    coefficients: Array,
    local: Array,
    derivatives: bool,
    optics: _Optics,
    data: _Data,
    work: _Work,
    systems: Array,
    designs: Array,
    models: Array,
) -> None:
    """Fill whichever of `systems`, `designs` and `models` has rows."""
    for i, row in enumerate(rows):
        # The spectrum arrives from memory while its model is being expanded.
        for p in range(0, data.flux.shape[1], LANES):
            prefetch(data.flux[row], p)
            prefetch(data.root_weight[row], p)
        n_rows = _expand(coefficients[i], local[i], derivatives, optics, work)
        if optics.pixel_size:
            n_rows = _operate(
                row, local[i, len(optics.nuisance) :], n_rows, derivatives, optics, data, work
            )
        end = local.shape[1] - data.airglow.shapes.shape[1]
        terms, glow = local[i, end - optics.n_terms : end], local[i, end:]
        abscissa = data.abscissa[min(row, len(data.abscissa) - 1)]
        _continuum(terms, abscissa, data.frame[row], work.terms)
        n_rows = _weigh(work.rows, n_rows, work.terms, data.flux[row], data.root_weight[row])
        if len(glow):
            weight = data.root_weight[row]
            n_rows = add_airglow(data.airglow, row, glow, weight, work.rows, n_rows, derivatives)
        if len(data.gains) and not len(models):
            whiten(work.rows[1:n_rows], data.root_weight[row], data.gains[row])
        if len(systems):
            gram(work.rows[1:n_rows], systems[i])
        if len(designs):
            for r in range(1, n_rows):
                _copy(work.rows[r], designs[i, r - 1])
        if len(models):
            _copy(work.rows[0], models[i])


@step
def _copy(source: Array, target: Array) -> None:
    for p in range(len(source)):
        target[p] = source[p]


@step
def _expand(
    coefficients: Array, amplitudes: Array, derivatives: bool, optics: _Optics, work: _Work
) -> int:
    """Put the model and its derivatives on the prepared grid's pixels. Return how many rows."""
    combine(coefficients, optics.components, work.lattice)
    vectors, n_rows, model = optics.nuisance, len(coefficients), work.lattice[0]
    if len(vectors):
        for k in range(len(vectors)):
            work.taps[0, k] = amplitudes[k]
        combine_one(work.taps[0, : len(vectors)], vectors, len(model), work.scratch[: len(model)])
        for p in range(len(model)):
            model[p] += work.scratch[p]
    for k in range(len(vectors) * derivatives):
        _copy(vectors[k], work.lattice[n_rows])
        n_rows += 1
    return n_rows


@step
def _operate(
    row: int,
    local: Array,
    n_rows: int,
    derivatives: bool,
    optics: _Optics,
    data: _Data,
    work: _Work,
) -> int:
    """Broaden the rows and shift them onto the data's pixels. Return how many rows."""
    if len(data.blur):
        blur(work.lattice, n_rows, data.blur[row], work.scratch)
    to_pixels = optics.pixel_size**-2
    for b, profile in enumerate(optics.profiles):
        new = work.lattice[n_rows : n_rows + derivatives]
        broaden(work.lattice, n_rows, new, profile, local[b] * to_pixels, work.taps, work.scratch)
        if derivatives:
            _multiply(new[0], to_pixels)
            n_rows += 1
    velocity = local[len(optics.profiles)] if optics.n_velocities else 0.0
    pixels_per_unit = SPEED_OF_LIGHT / optics.pixel_size
    shift = np.log1p(velocity / SPEED_OF_LIGHT) * pixels_per_unit
    position = data.position[min(row, len(data.position) - 1)]
    locate(position, shift, work.lattice.shape[1], work.knots, work.weights)
    for r in range(n_rows - 1, -1, -1):
        gather(work.windows[r], work.knots, work.gathered)
        interpolate(work.fours, work.weights, work.rows[r])
    if derivatives and optics.n_velocities:
        interpolate(work.fours, work.weights[4:], work.rows[n_rows])
        _multiply(work.rows[n_rows], -pixels_per_unit / (SPEED_OF_LIGHT + velocity))
        n_rows += 1
    return n_rows


@step
def _multiply(row: Array, factor: float) -> None:
    for p in range(len(row)):
        row[p] *= np.float32(factor)


@step
def _continuum(terms: Array, abscissa: Array, frame: Array, rows: Array) -> None:
    """Fill `rows` with the Legendre polynomials, and its last row but one with their sum."""
    one, total = np.float32(1), rows[len(terms)]
    constant = np.float32(terms[0]) if len(terms) else one
    for p in range(len(total)):
        rows[0, p], total[p] = one, constant
    for k in range(1, len(terms)):
        if k == 1:
            centre, per_width = frame[0], one / frame[1]
            for p in range(len(total)):
                rows[1, p] = min(max((abscissa[p] - centre) * per_width, -one), one)
        else:
            up, back = np.float32(2 - 1 / k), np.float32(1 - 1 / k)
            for p in range(len(total)):
                rows[k, p] = up * rows[1, p] * rows[k - 1, p] - back * rows[k - 2, p]
        term = np.float32(terms[k])
        for p in range(len(total)):
            total[p] += term * rows[k, p]


@step
def _weigh(rows: Array, n_rows: int, terms: Array, flux: Array, root_weight: Array) -> int:
    """Apply the continuum and the weights, and add the continuum's rows and the residuals."""
    n_terms = len(terms) - 2
    model, continuum, gain, residuals = rows[0], terms[n_terms], terms[-1], rows[n_rows + n_terms]
    for k in range(n_terms):
        for p in range(len(flux)):
            rows[n_rows + k, p] = root_weight[p] * model[p] * terms[k, p]
    for p in range(len(flux)):
        gain[p] = root_weight[p] * continuum[p]
        model[p] *= continuum[p]
        residuals[p] = root_weight[p] * (flux[p] - model[p])
    for r in range(1, n_rows):
        for p in range(len(flux)):
            rows[r, p] *= gain[p]
    return n_rows + n_terms + 1


@kernel
def _frame(abscissa: Array, root_weight: Array, frame: Array) -> None:
    for i in range(len(frame)):
        first, last = 0, root_weight.shape[1] - 1
        while first < last and root_weight[i, first] == 0:
            first += 1
        while first < last and root_weight[i, last] == 0:
            last -= 1
        x = abscissa[min(i, len(abscissa) - 1)]
        frame[i, 0], frame[i, 1] = (x[first] + x[last]) / 2, max((x[last] - x[first]) / 2, 1e-6)
