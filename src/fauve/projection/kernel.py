"""Kernel regression: the parameters as a weighted mean over the models that correlate best.

Equations are numbered as in "Parameter Estimation from an Optimal Projection in a Local
Environment". Its Equations 15 to 17 write a step, but 14 and 18 show that a ramp is meant.

    Equations 11, 13, 17    the Nadaraya-Watson mean            `Regression.estimate`
    Equations 14 to 16      the weights                         `SHAPES`, `Regression.weights`
    Equations 18, 19        the same as a projection            `Regression.projection`
    Equations 12, 20        the adjusted parameters             `Regression._adjust`

For spectra of zero mean and unit length, distance^2 = 2 - 2 x correlation. The models above a
threshold are therefore those inside a ball, which the neighbour index finds without the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fauve.checks import check_count
from fauve.errors import FauveError
from fauve.grid.neighbours import Neighbours
from fauve.kernels.jit import Array, aligned, aligned_copy, kernel, padded
from fauve.kernels.products import combine
from fauve.projection.checks import check_choice, check_threshold
from fauve.projection.coordinates import ReducedModels

SHAPES: dict[str, Callable[[Array], Array]] = {
    "epanechnikov": lambda squares: 1 - squares,
    "gaussian": lambda squares: np.exp(-4.5 * squares),
    "tricube": lambda squares: (1 - squares * np.sqrt(squares)) ** 3,
}
"""Weights, given x^2 from 0 at the best model to 1 at the threshold. The first is Equation 14."""

_PROBES = 2048
_MOST_ITERATIONS = 30
_MOST_PAIRS = 100_000_000
_QUERIES_AT_ONCE = 1024

# Float32 resolves correlations no more finely than this.
_LEAST_MARGIN = 1e-10


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The settings of kernel regression, for `Fitter(method=...)`.

    Attributes:
        shape: "epanechnikov", "gaussian" (cut at three sigmas) or "tricube".
        threshold: the least correlation of a model that counts, such as the paper's 0.995. For
            each spectrum it is lowered by as much as the best correlation falls short of 1. By
            default it is chosen to suit the grid.
        iterations: of the inversion for the adjusted parameters. 0 leaves the plain mean. By
            default they are chosen by cross-validation.
    """

    shape: Literal["epanechnikov", "gaussian", "tricube"] = "epanechnikov"
    threshold: float | None = None
    iterations: int | None = None

    def __post_init__(self) -> None:
        check_choice("shape", self.shape, SHAPES)
        if self.threshold is not None:
            check_threshold(self.threshold)
        if self.iterations is not None:
            check_count("iterations", self.iterations, 0)


class Correlations:
    """Pearson's correlations with the models mean + coordinates @ basis, found by an exact search.

    Attributes:
        models: (n_nodes, k) each less its own mean and of unit length, in an orthonormal basis.
    """

    def __init__(self, coordinates: Array, mean: Array, basis: Array) -> None:
        rows = np.vstack([mean, basis]).astype(float)
        rows -= rows.mean(axis=1, keepdims=True)
        to_orthonormal = np.linalg.qr(rows.T).R.T
        sample = np.insert(coordinates[:: 1 + len(coordinates) // 4096], 0, 1, 1) @ to_orthonormal
        sample /= np.linalg.norm(sample, axis=1, keepdims=True) + 1e-300
        # Along the principal axes, the index's boxes hug the models. The weakest axis is dropped.
        axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, : padded(len(basis))]
        self.embedding = aligned_copy(to_orthonormal @ axes)
        self.models = self.normalise(coordinates)[0]
        self.index = Neighbours(self.models)

    def normalise(self, coordinates: Array) -> tuple[Array, Array]:
        """Return spectra as `models` holds them, and the (n,) lengths that were divided out."""
        units = aligned(len(coordinates), self.embedding.shape[1])
        extended = np.insert(coordinates.astype(np.float32, copy=False), 0, 1, axis=1)
        return units, _normalise(np.ascontiguousarray(extended), self.embedding, units)

    def sizes(self, margin: float, nodes: Array) -> Array:
        """Count the models within a squared distance of some nodes, themselves included."""
        chunks = np.array_split(nodes, -(-len(nodes) // 128))
        return np.concatenate(
            [np.diff(self.index.around(self.models[c], margin).starts) for c in chunks]
        )


@kernel
def _normalise(coordinates: Array, embedding: Array, units: Array) -> Array:
    combine(coordinates, embedding, units)
    lengths = np.empty(len(units))
    for i in range(len(units)):
        total = 1e-300
        for k in range(units.shape[1]):
            total += float(units[i, k]) ** 2
        lengths[i] = total**0.5
        for k in range(units.shape[1]):
            units[i, k] /= lengths[i]
    return lengths


class Regression:
    """Kernel regression for one instrument.

    Attributes:
        margin: the squared distance from the best model to the threshold, 2 x (1 - threshold).
        adjusted: (n_nodes, d) the parameters with a bar in Equation 13.
    """

    def __init__(self, reduced: ReducedModels, settings: Kernel) -> None:
        self.reduced, self.grid, self.settings = reduced, reduced.grid, settings
        self.correlations = Correlations(reduced.coordinates, *reduced.pixels())
        rng = np.random.default_rng(0)
        sample = rng.permutation(len(self.grid))[:256]
        self.margin = max(self._margin(sample), _LEAST_MARGIN)
        if self.correlations.sizes(self.margin, sample).mean() * len(self.grid) > _MOST_PAIRS:
            raise FauveError(
                f"too many of the {len(self.grid):,} models correlate above "
                f"{1 - self.margin / 2:.8g}; raise the kernel's threshold, or use another method"
            )
        self.adjusted = self._adjust(rng)

    def _margin(self, sample: Array) -> float:
        """By default, give a typical model half the neighbours that MATISSE gives it."""
        if self.settings.threshold is not None:
            return 2 * (1 - self.settings.threshold)
        models, count = (
            self.correlations.models[sample],
            max(self.grid.layout.environment_size // 2, 5),
        )
        return float(np.median(self.correlations.index.nearest(models, count, 1e-6)[1][:, -1]))

    def weights(self, units: Array) -> Any:
        """Equation 16: return the sparse (n, n_nodes) weights W of normalised spectra.

        Noise lowers all of a spectrum's correlations together. Measuring from the best of them
        undoes that, and leaves no environment empty.
        """
        from scipy.sparse import csr_array

        found = self.correlations.index.around(units, self.margin)
        squares = (found.squares - np.repeat(found.least, np.diff(found.starts))) / self.margin
        weights = SHAPES[self.settings.shape](np.minimum(squares, 1, dtype=float))
        return csr_array((weights, found.numbers, found.starts), (len(units), len(self.grid)))

    def estimate(self, coordinates: Array) -> Array:
        """Equation 17: return the (n, d) parameters of (n, k) spectra."""
        units = self.correlations.normalise(coordinates)[0]
        parts = [_mean(self.weights(some), self.adjusted) for some in _chunks(units)]
        return np.concatenate(parts).clip(*self.grid.bounds)

    def projection(self, coordinates: Array) -> tuple[Array, Array]:
        """Equation 19: return (n, d, k) vectors B^e, and the (n, d) offsets that go with them.

        The parameters are measured from the estimate. The part of B^e that lies along the spectrum,
        which normalising takes out, goes to the offset. What is left shows each pixel's effect.
        """
        correlations, (n, d) = self.correlations, (len(coordinates), len(self.grid.names))
        units, lengths = correlations.normalise(coordinates)
        weights, vectors, offsets = self.weights(units), [], []
        for i, estimate in enumerate(_mean(weights, self.adjusted)):
            members = weights.indices[weights.indptr[i] : weights.indptr[i + 1]]
            models, parameters = correlations.models[members], self.adjusted[members] - estimate
            each = models.astype(float) @ units[i]
            threshold = each.max() - self.margin / 2
            total = np.sum(each - threshold)
            vector, offset = (
                parameters.T @ models / total,
                threshold * parameters.sum(axis=0) / total,
            )
            along = vector @ units[i]
            vectors.append(
                (vector - np.outer(along, units[i])) @ correlations.embedding.T / lengths[i]
            )
            offsets.append(estimate - offset + along)
        extended = np.reshape(vectors, (n, d, -1))
        return extended[:, :, 1:], offsets + extended[:, :, 0]

    def _adjust(self, rng: np.random.Generator) -> Array:
        """Equation 20: iterate towards parameters whose weighted means restore the nodes' own.

        The weights are not positive definite, so the iteration improves for a while and then
        diverges. It is stopped where it best predicts spectra that lie between the nodes.
        """
        parameters, wanted = self.grid.parameters, self.settings.iterations
        among_models = [self.weights(some) for some in _chunks(self.correlations.models)]
        points = self._probes(rng)
        probes = self.weights(self.correlations.normalise(self.reduced.interpolate(points))[0])
        spread = np.where(np.ptp(parameters, axis=0) > 0, parameters.std(axis=0), 1)
        adjusted, best, least = parameters, parameters, np.inf
        for _ in range(1 + (_MOST_ITERATIONS if wanted is None else wanted)):
            missed = _mean(probes, adjusted).clip(*self.grid.bounds) - points
            loss = np.mean((missed / spread) ** 2)
            if wanted is None and not loss < least:
                break
            best, least = adjusted, loss
            restored = np.concatenate([_mean(weights, adjusted) for weights in among_models])
            adjusted = adjusted + parameters - restored
        return best

    def _probes(self, rng: np.random.Generator) -> Array:
        """Return points that each lie somewhere between a node and one of its neighbours."""
        members = self.grid.layout.environments(rng.integers(len(self.grid), size=_PROBES))
        others = members[np.arange(_PROBES), rng.integers(1, members.shape[1], _PROBES)]
        here, there = self.grid.parameters[members[:, 0]], self.grid.parameters[others]
        return here + rng.uniform(size=here.shape) * (there - here)


def _mean(weights: Any, values: Array) -> Array:
    return weights @ values / (weights @ np.ones((len(values), 1)))


def _chunks(units: Array) -> list[Array]:
    return np.array_split(units, max(-(-len(units) // _QUERIES_AT_ONCE), 1))
