import shlex

import numpy as np
import pytest

from fauve import Spectra, read_spectra
from fauve.errors import FileError


@pytest.fixture
def star():
    """(wavelength, flux, error), with few enough digits to survive any file."""
    rng = np.random.default_rng(7)
    flux, error = rng.normal(1, 0.05, 40).round(4), rng.uniform(0.01, 0.02, 40).round(4)
    return 8460 + 0.25 * np.arange(40), flux, error


@pytest.fixture
def survey(rng):
    """Spectra on Gaia's sampling, with awkward ids."""
    flux = rng.normal(1, 0.05, (7, 961)).astype(np.float32)
    flux[2, 5] = np.nan
    return Spectra(
        flux,
        np.abs(flux) / 50,
        wavelength=np.linspace(8460, 8700, 961),
        medium="vacuum",
        resolution=11500,
        ids=["5937083312263887617", "007", "=1+1", "<b>", 'α Cen, "A"', "1e5", "x"],  # noqa: RUF001
        columns={"ra": np.linspace(0, 90, 7), "dec": np.zeros(7), "teff": 5000.5 + np.arange(7)},
    )


@pytest.fixture
def holds():
    """Assert that spectra are one star with the given (wavelength, flux, error)."""

    def check(spectra, star):
        assert len(spectra) == 1
        found = (spectra.wavelength, spectra.flux, spectra.error)
        for array, expected in zip(found, star, strict=False):
            np.testing.assert_allclose(np.ravel(array), expected, rtol=2e-7)

    return check


@pytest.fixture
def refused():
    """Assert that a file gets one line, which names it and holds `cause`."""

    def check(path, cause, read=read_spectra, **options):
        with pytest.raises(FileError, match=cause) as caught:
            read(path, **options)
        assert path.name in str(caught.value) and "\n" not in str(caught.value)

    return check


@pytest.fixture
def as_advised():
    """Assert that a file is refused for a `cause`, and read it with the columns suggested."""

    def read(path, cause=None, **options):
        with pytest.raises(FileError, match=cause) as caught:
            read_spectra(path, **options)
        message = str(caught.value)
        words = shlex.split(message[message.index("--column") :])
        assert set(words[::2]) == {"--column"}
        return read_spectra(path, columns=dict(word.split("=") for word in words[1::2]), **options)

    return read
