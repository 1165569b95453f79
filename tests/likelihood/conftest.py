"""Small models whose right answers are known."""

import numpy as np
import pytest

from fauve.likelihood.model import Model, Stopping


class Linear(Model):
    """data = parameters @ basis, with unit errors."""

    stopping = Stopping(tolerance=1e-10)

    def __init__(self, basis, data):
        self.basis, self.data = basis, data

    def linearise(self, rows, parameters):
        residuals = self.data[rows] - (parameters[:, :, None] * self.basis).sum(axis=1)
        basis = np.broadcast_to(self.basis, (len(rows), *self.basis.shape))
        return np.concatenate([basis, residuals[:, None]], axis=1)


class Wave(Model):
    """data = amplitude x sin(frequency x t), which has a minimum every few tenths in frequency."""

    stopping = Stopping(tolerance=1e-8)
    t = np.linspace(0, 10, 80)

    def __init__(self, data):
        self.data = data

    def linearise(self, rows, parameters):
        amplitude, phase = parameters[:, :1], parameters[:, 1:] * self.t
        residuals = self.data[rows] - amplitude * np.sin(phase)
        return np.stack([np.sin(phase), amplitude * self.t * np.cos(phase), residuals], axis=1)


@pytest.fixture
def linear():
    return Linear


@pytest.fixture
def waves(rng):
    """Six noisy waves of amplitude 5 and frequency 2."""
    return Wave(5 * np.sin(2 * Wave.t) + rng.standard_normal((6, len(Wave.t))))
