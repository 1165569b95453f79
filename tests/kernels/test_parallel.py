from threadpoolctl import threadpool_info, threadpool_limits

import fauve
from fauve.models.spectrum.problems import Problems
from tests import toys


def numpys_threads():
    return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]


def test_blas_has_one_thread_during_a_fit_and_its_own_number_after(monkeypatch, rng):
    fitter = fauve.Fitter(toys.grid(), threads=2)
    spectra, seen, fit = toys.observe(rng, toys.star(toys.stars(rng, 40))), [], Problems.of

    def watched(*arguments):
        seen.append(numpys_threads())
        return fit(*arguments)

    monkeypatch.setattr(Problems, "of", watched)
    with threadpool_limits(2, "blas"):
        before = numpys_threads()
        fitter.fit(spectra)
        assert numpys_threads() == before
    assert seen == [[1] * len(before)] * 2
