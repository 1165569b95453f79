"""Markov-chain Monte Carlo with emcee, and the diagnostics that say whether to believe it."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fauve.kernels.jit import Array
from fauve.likelihood.objective import Objective

# The chains are believed when they agree this well, and hold this many independent samples.
_LARGEST_R_HAT = 1.05
_FEWEST_EFFECTIVE_SAMPLES = 400

KEPT_STEPS = 250


class Chain(NamedTuple):
    """Samples of one posterior, and their diagnostics, each for the worst parameter.

    Attributes:
        samples: (n_samples, m), thinned, after burn-in.
        acceptance: the share of proposals that were taken.
        autocorrelation_time: in steps.
        effective_samples: how many independent samples the chains are worth.
        r_hat: Gelman and Rubin's ratio on half chains, which is 1 when they all agree.
    """

    samples: Array
    acceptance: float
    autocorrelation_time: float
    effective_samples: float
    r_hat: float

    @property
    def converged(self) -> bool:
        """Whether the diagnostics pass."""
        return self.r_hat < _LARGEST_R_HAT and self.effective_samples > _FEWEST_EFFECTIVE_SAMPLES


def sample(objective: Objective, walkers: Array, rng: Generator, steps: int | None = None) -> Chain:
    """Sample exp(-chi-square / 2), from (n_walkers, m) parameters. A quarter is burn-in."""
    import emcee

    points = objective.locate(walkers)
    n_walkers, n_free = points.shape
    # Differential evolution decorrelates in about 3 steps for each parameter, several times
    # faster than the default stretch move.
    steps = steps or 400 + 200 * n_free
    sampler = emcee.EnsembleSampler(
        n_walkers,
        n_free,
        lambda points: -0.5 * objective.values(points, strict=True),
        moves=emcee.moves.DEMove(),
        vectorize=True,
    )
    state = emcee.State(points, random_state=np.random.RandomState(rng.integers(2**32)).get_state())
    with np.errstate(invalid="ignore", divide="ignore"):
        sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        chain = sampler.get_chain(discard=steps // 4)
        time = float(emcee.autocorr.integrated_time(chain, tol=0).max())
        agreement = r_hat(chain)
        effective = float(np.divide(len(chain) * n_walkers, time))
    kept = chain[np.linspace(0, len(chain) - 1, KEPT_STEPS).astype(int)].reshape(-1, n_free)
    acceptance = float(sampler.acceptance_fraction.mean())
    return Chain(objective.parameters(kept), acceptance, time, effective, agreement)


def r_hat(chain: Array) -> float:
    """Return the largest split R-hat of (steps, walkers, m) chains."""
    half = len(chain) // 2
    halves = np.concatenate([chain[:half], chain[-half:]], axis=1)
    within = halves.var(axis=0).mean(axis=0)
    return float(np.sqrt(1 + halves.mean(axis=0).var(axis=0, ddof=1) / within).max())


def reshape_chains(chains: Array, centres: Array, assumed: Array, actual: Array) -> Array:
    """Stretch (n, n_samples, m) chains about their centres, from one covariance to another.

    A chain takes pixels to be independent, with the errors stated. Where a sandwich covariance
    knows better, this gives the chain that spread and keeps its shape (Shaby 2014).
    """
    variances = np.einsum("njj->nj", assumed)
    usable = np.isfinite(variances) & (variances > 0) & np.isfinite(np.einsum("njj->nj", actual))
    sigma = np.sqrt(np.where(usable, variances, 1))[:, None]

    def power(covariance: Array, exponent: float) -> Array:
        scaled = covariance / sigma / sigma.swapaxes(1, 2)
        both = usable[:, None] & usable[:, :, None]
        values, axes = np.linalg.eigh(np.where(both, scaled, np.eye(centres.shape[1])))
        return axes * np.maximum(values, 1e-16)[:, None] ** exponent @ axes.swapaxes(1, 2)

    offsets = (chains - centres[:, None]) / sigma
    return centres[:, None] + offsets @ power(assumed, -0.5) @ power(actual, 0.5) * sigma
