"""The lecture's optimisers, besides Levenberg-Marquardt and MCMC.

Each explores an `Objective`, which remembers the best point. They leave the last digits to the
engine, so their tolerances are loose: a move of 1 changes chi-square by about 1.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from fauve.likelihood.objective import Objective

_FLAT_GRADIENT = 1e-3
_SMALL_MOVE = 1e-2
_DRAWS_AT_ONCE = 250


def steepest_descent(objective: Objective, rng: Generator, steps: int = 2000) -> None:
    """Step down the gradient, halving the step until it gains enough (Armijo's rule)."""
    point, length = objective.origin, 0.5
    value, gradient = objective.value_and_gradient(point)
    for _ in range(steps):
        if np.abs(length * gradient).max() < _FLAT_GRADIENT**2:
            break
        trial = point - length * gradient
        new_value, new_gradient = objective.value_and_gradient(trial)
        if new_value < value - 0.1 * length * (gradient @ gradient):
            point, value, gradient, length = trial, new_value, new_gradient, 1.5 * length
        else:
            length /= 2


def random_search(objective: Objective, rng: Generator, steps: int = 10_000) -> None:
    """Try points drawn evenly from the ranges."""
    objective.value(objective.origin)
    for done in range(0, steps, _DRAWS_AT_ONCE):
        shape = min(_DRAWS_AT_ONCE, steps - done), len(objective.origin)
        objective.values(rng.uniform(objective.box[0], objective.box[1], shape))


def _follow_gradient(method: str, objective: Objective, rng: Generator, steps: int = 1000) -> None:
    from scipy.optimize import minimize

    options = {"maxiter": steps, "gtol": _FLAT_GRADIENT}
    minimize(
        objective.value_and_gradient, objective.origin, jac=True, method=method, options=options
    )


def downhill_simplex(objective: Objective, rng: Generator, steps: int = 5000) -> None:
    """Nelder and Mead's method, from a simplex a twentieth the size of the ranges."""
    from scipy.optimize import minimize

    low, high = objective.box
    corners = np.diag(np.where(high > -low, high, low) / 10)
    options = {
        "initial_simplex": np.vstack([objective.origin, corners]),
        "adaptive": len(corners) > 2,
        "maxiter": steps,
        "xatol": _SMALL_MOVE,
        "fatol": _SMALL_MOVE**2,
    }
    minimize(objective.value, objective.origin, method="Nelder-Mead", options=options)


def simulated_annealing(objective: Objective, rng: Generator, steps: int = 300) -> None:
    """Generalised simulated annealing, with a descent from each new low."""
    from scipy.optimize import dual_annealing

    descent = {
        "method": "L-BFGS-B",
        "jac": lambda point: objective.value_and_gradient(point)[1],
        "bounds": objective.box.T,
    }
    box, start = objective.box.T, objective.origin
    dual_annealing(objective.value, box, maxiter=steps, minimizer_kwargs=descent, x0=start, rng=rng)


def differential_evolution(objective: Objective, rng: Generator, steps: int = 300) -> None:
    """Evolve a population that covers the ranges, until its chi-squares agree."""
    from scipy import optimize

    objective.value(objective.origin)
    optimize.differential_evolution(
        lambda points: objective.values(points.T),
        objective.box.T,
        maxiter=steps,
        tol=0,
        atol=_SMALL_MOVE,
        polish=False,
        updating="deferred",
        vectorized=True,
        rng=rng,
    )


SEARCHES: dict[str, Callable[..., None]] = {
    "steepest": steepest_descent,
    "cg": partial(_follow_gradient, "CG"),
    "bfgs": partial(_follow_gradient, "BFGS"),
    "simplex": downhill_simplex,
    "random": random_search,
    "annealing": simulated_annealing,
    "evolution": differential_evolution,
}
