"""Maximise the likelihood of any model with the lecture's optimisers, from several starts."""

from dataclasses import dataclass, field, replace

import numpy as np

from fauve.checks import check_count
from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.likelihood.covariance import error_matrix
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Model, Solution
from fauve.likelihood.objective import Objective, search_ranges
from fauve.likelihood.refinement import refine
from fauve.likelihood.sampling import KEPT_STEPS, Chain, sample
from fauve.likelihood.searches import SEARCHES
from fauve.result import Flag

OPTIMISERS = ("lm", *SEARCHES, "mcmc")

PATH_STEPS = 200
"""Paths are thinned, or filled out with NaN, to this length, so that those of any fits can join."""

# A solution over 3 sigma from the best is another one. It is a rival if chi-square is within 4.
_DISTANT = 3.0**2
_RIVAL = 4.0
_FEWEST_STEPS = 10


@dataclass
class Record:
    """What `optimise` found out on the way, in the terms of a `Result`.

    Attributes:
        keep_path: whether to record `arrays["path"]`, (n, PATH_STEPS, m).
        columns: from several starts, `agreement`, the share of them that reached the best solution.
            From MCMC, the diagnostics of `Chain`.
        arrays: besides the path, MCMC's `chain`, (n, n_samples, m).
        flags: (n,) NOT_CONVERGED for doubtful chains, and SECOND_SOLUTION.
    """

    keep_path: bool = False
    columns: dict[str, Array] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    flags: Array = field(default_factory=lambda: np.zeros(1, np.int32))


def check_optimiser(optimiser: str, starts: int = 1, steps: int | None = None) -> None:
    """Refuse settings that `optimise` cannot use."""
    if optimiser not in OPTIMISERS:
        raise FauveError(f"there is no optimiser {optimiser!r}; use {', '.join(OPTIMISERS)}")
    check_count("starts", starts, 1)
    if steps is not None:
        check_count("steps", steps, _FEWEST_STEPS)


def optimise(
    model: Model,
    start: Array,
    constraints: Constraints,
    optimiser: str = "lm",
    *,
    rows: Array | None = None,
    seed: int = 0,
    starts: int = 1,
    steps: int | None = None,
    record: Record | None = None,
) -> Solution:
    """Minimise chi-square from (n, m) starting values, with one of `OPTIMISERS`.

    Every problem draws the same random numbers, so none depends on its place in the block. MCMC
    samples around the maximum, which is still the solution; its samples go to the `record`.

    Args:
        rows: the model's problem for each start.
        starts: also try this many, less one, spread over the ranges, and keep the best.
        steps: the most iterations, in place of the optimiser's own limit.
        record: filled in with paths, chains and diagnostics.
    """
    check_optimiser(optimiser, starts, steps)
    n, record = len(start), record or Record()
    rows = np.arange(n) if rows is None else rows
    record.flags = np.zeros(n, np.int32)
    each, limits = rows, constraints
    if starts > 1:
        start = _spread(model, rows, start, constraints, starts, seed)
        each, limits = rows.repeat(starts), constraints.select(np.arange(n).repeat(starts))
    stopping, paths = model.stopping, None
    if optimiser in SEARCHES:
        paths = _explore(model, each, start, limits, optimiser, seed, steps)
        start = np.array([path[-1] for path in paths])
    elif optimiser == "lm" and steps:
        stopping = replace(stopping, most_evaluations=steps)
    rounds = [np.clip(start, limits.lower, limits.upper)] if record.keep_path else None
    solution = minimise(model, start, limits, rows=each, stopping=stopping, path=rounds)
    if stopping is model.stopping and (careful := model.careful()):
        refine(careful, solution, start, limits, each, rounds)
    if rounds:
        last_steps = np.stack(rounds, axis=1)
        pieces = zip(paths or last_steps[:, :1], last_steps, strict=True)
        record.arrays["path"] = np.array([_tidy(np.vstack(piece)) for piece in pieces])
    if starts > 1:
        solution = _choose(solution, constraints, starts, record)
    if optimiser == "mcmc":
        _sample_posteriors(model, rows, solution, constraints, seed, steps, record)
    return solution


def _spread(
    model: Model, rows: Array, start: Array, constraints: Constraints, starts: int, seed: int
) -> Array:
    """Return (n x starts, m): each given start, followed by a Latin hypercube over its ranges."""
    start = np.clip(start, constraints.lower, constraints.upper)
    _, low, high = search_ranges(model, rows, start, constraints)
    rng, m = np.random.default_rng(seed), start.shape[1]
    cells = rng.permuted(np.tile(np.arange(starts - 1), (m, 1)), axis=1).T
    shares = (cells + rng.random(cells.shape)) / (starts - 1)
    others = low[:, None] + shares * (high - low)[:, None]
    return np.concatenate([start[:, None], others], axis=1).reshape(-1, m)


def _explore(
    model: Model,
    rows: Array,
    start: Array,
    constraints: Constraints,
    optimiser: str,
    seed: int,
    steps: int | None,
) -> list[Array]:
    """Run an outside optimiser on one problem after another, and return their paths."""
    start = np.clip(start, constraints.lower, constraints.upper)
    paths = []
    for i, row in enumerate(rows):
        objective = Objective(model, row, start[i], constraints.select(slice(i, i + 1)))
        if len(objective.origin) and np.isfinite(
            objective.values(objective.origin[None], strict=True)
        ):
            limit = (steps,) if steps else ()
            with np.errstate(all="ignore"):
                SEARCHES[optimiser](objective, np.random.default_rng(seed), *limit)
        paths.append(np.array(objective.path))
    return paths


def _tidy(path: Array) -> Array:
    """Drop the steps that went nowhere, and bring a path to the standard length."""
    path = path[np.r_[True, (path[1:] != path[:-1]).any(axis=1)]]
    kept = np.linspace(0, len(path) - 1, min(len(path), PATH_STEPS)).round().astype(int)
    return np.pad(path[kept], ((0, PATH_STEPS - len(kept)), (0, 0)), constant_values=np.nan)


def _choose(tried: Solution, constraints: Constraints, starts: int, record: Record) -> Solution:
    """Keep each problem's best solution, and record how the others compare."""
    n, m = constraints.lower.shape
    chi2 = tried.chi2.reshape(n, starts)
    # Among equals the earliest wins, so that a symmetry keeps the solution nearest the given start.
    lowest = chi2.min(axis=1, keepdims=True)
    winners = np.arange(n) * starts + np.isclose(chi2, lowest, rtol=1e-8, atol=0).argmax(axis=1)
    best = tried.select(winners)
    offsets = tried.parameters.reshape(n, starts, m) - best.parameters[:, None]
    curvature = best.curvature + constraints.precision[:, None] * np.eye(m)
    with np.errstate(invalid="ignore", over="ignore"):
        near = np.einsum("nsj,njk,nsk->ns", offsets, curvature, offsets) < _DISTANT
        level = chi2 - lowest < _RIVAL
    rival = level & ~near & tried.converged.reshape(n, starts)
    record.columns["agreement"] = (near & level).mean(axis=1)
    record.flags[rival.any(axis=1)] |= Flag.SECOND_SOLUTION
    record.arrays = {name: array[winners] for name, array in record.arrays.items()}
    return best


def _sample_posteriors(
    model: Model,
    rows: Array,
    solution: Solution,
    constraints: Constraints,
    seed: int,
    steps: int | None,
    record: Record,
) -> None:
    """Run MCMC for each problem, from walkers drawn from its error matrix."""
    n, m = solution.parameters.shape
    n_walkers = max(32, 4 * m)
    # The bounds stand in for a prior, so that an undetermined parameter still gets a spread.
    with np.errstate(divide="ignore"):
        precision = constraints.precision + 12 / (constraints.upper - constraints.lower) ** 2
    covariance = error_matrix(solution.curvature, precision, constraints.fixed)
    chains = {}
    for i in np.flatnonzero(np.isfinite(solution.chi2) & ~constraints.fixed.all(axis=1)):
        rng, own = np.random.default_rng(seed), constraints.select(slice(i, i + 1))
        walkers = _draw_walkers(solution.parameters[i], covariance[i], own, n_walkers, rng)
        chains[i] = sample(
            Objective(model, rows[i], solution.parameters[i], own), walkers, rng, steps
        )
    record.arrays["chain"] = np.full((n, n_walkers * KEPT_STEPS, m), np.nan)
    record.columns |= {name: np.full(n, np.nan) for name in Chain._fields[1:]}
    for i, chain in chains.items():
        record.arrays["chain"][i] = chain.samples
        for name in Chain._fields[1:]:
            record.columns[name][i] = getattr(chain, name)
        record.flags[i] |= 0 if chain.converged else Flag.NOT_CONVERGED


def _draw_walkers(
    centre: Array, covariance: Array, constraints: Constraints, n: int, rng: np.random.Generator
) -> Array:
    """Draw from a Gaussian of half the expected width, folded back within the bounds."""
    covariance = np.where(np.isfinite(covariance), covariance, np.diag(1e-6 * (1 + centre**2)))
    sigma = np.sqrt(np.diag(covariance))
    scale = np.where(sigma > 0, sigma, 1)
    correlation = covariance / np.outer(scale, scale)
    draws = rng.multivariate_normal(0 * centre, correlation, n, check_valid="ignore")
    walkers = centre + 0.5 * sigma * draws
    lower, upper = constraints.lower, constraints.upper
    return np.clip(2 * np.clip(walkers, lower, upper) - walkers, lower, upper)
