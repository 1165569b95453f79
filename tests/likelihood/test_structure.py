import numpy as np

from fauve.likelihood.structure import structure_sigmas


def plain(residuals, dof):
    products = [residuals[k:] * residuals[:-k] / (residuals @ residuals) for k in (1, 2, 3)]
    return max(
        np.arctanh(abs(p.sum())) * np.sqrt(min(1 / (p @ p), dof)) * (abs(p.sum()) > 0.2)
        for p in products
    )


def test_the_kernel_agrees_with_plain_numpy(rng):
    models, order = rng.normal(size=(20, 60)), rng.permutation(60)
    residuals = np.sin(np.linspace(0, 3, 20)[:, None] * np.arange(60)) + rng.normal(size=(20, 60))
    residuals[:, 7] = np.nan
    data = models + residuals[:, np.argsort(order)]
    expected = [plain(np.delete(row, 7), 55) for row in residuals]
    found = structure_sigmas(data, models, order[None], np.full(20, 55))
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert np.count_nonzero(found) > 10
