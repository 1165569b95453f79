import numpy as np

from fauve import Flag
from fauve.imaging.quick import centroid, peak_pixel, projections
from fauve.models.gaussian.shapes import gaussian, pixel_grid

STAMP = gaussian(pixel_grid((31, 41)), 5, 22.2, 13.9, 4, 2.5)


def test_each_estimator_finds_a_source_without_noise():
    stamp = STAMP.copy()
    stamp[0, 0] = np.nan
    np.testing.assert_allclose(peak_pixel(stamp).values, [[5, 22, 14]], rtol=0.01)
    np.testing.assert_allclose(centroid(stamp).values, [[22.2, 13.9]], atol=1e-3)
    np.testing.assert_allclose(projections(stamp).values, [[22, 14, 4, 2.5]], rtol=0.01)


def test_a_blank_stamp_is_flagged_and_the_rest_go_on():
    for estimator in (peak_pixel, centroid, projections):
        assert estimator([np.nan * STAMP, STAMP]).flags.tolist() == [Flag.NOT_DETECTED, 0]
