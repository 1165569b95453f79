import numpy as np
import pytest

import fauve
from fauve.survey.batching import batches


@pytest.mark.parametrize("grid", ["rvs", "rvs-raw"])
@pytest.mark.parametrize("own_width", [False, True])
@pytest.mark.parametrize("resolution", [4000, 11500])
def test_joining_spectra_on_different_pixels_changes_no_bit(rng, grid, own_width, resolution):
    fitter, chunks = fauve.Fitter(grid), []
    for start, n_pixels in zip(rng.uniform(8400, 8480, 6), rng.integers(850, 1000, 6), strict=True):
        instrument = {"wavelength": start + 0.25 * np.arange(n_pixels), "medium": "air"}
        instrument["resolution"] = np.full((1, 1), resolution) if own_width else resolution
        flux = fitter.predict(
            [4800, 2.5, -0.2, 0.1], fauve.Spectra(np.ones(n_pixels), **instrument)
        )
        noisy = flux + rng.normal(0, 0.02, n_pixels)
        chunks.append(fauve.Spectra(noisy, np.full(n_pixels, 0.02), **instrument))
    ((_, joined),) = batches(chunks, moving=True)
    together, apart = fitter.fit(joined), fauve.Result.concatenate(list(map(fitter.fit, chunks)))
    for name, column in apart.to_dict().items():
        if name != "id":
            np.testing.assert_array_equal(together[name], column, err_msg=name)
    assert len(list(batches(chunks, moving=False))) == 6
