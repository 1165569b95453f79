from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve.formats import write_spectra
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, convert_medium


def test_the_examples_are_the_worst_flagged_fits_and_typical_clean_ones(fitter, undisturbed):
    attached, misfit = undisturbed.attachments, undisturbed.chi2 / undisturbed.dof
    rows, worst = attached["example_row"], attached["example_worst"] == 1
    ranked = np.argsort(-misfit)
    np.testing.assert_array_equal(rows[worst], ranked[~undisturbed.clean[ranked]][:6])
    assert worst.any() and undisturbed.clean[rows[~worst]].all()
    # They are the middle ones of a small draw, whose own median is off by chance.
    assert np.ptp(misfit[rows[~worst]]) < 2 * misfit.std()
    assert abs(np.median(misfit[rows[~worst]]) - np.median(misfit)) < misfit.std()
    star = fauve.read_spectra(undisturbed["file"][rows[0]])[int(undisturbed["index"][rows[0]])]
    model = fitter.replace(keep_model=True).fit(star)["model"][0]
    np.testing.assert_array_equal(attached["example_flux"][0], star.flux[0])
    np.testing.assert_allclose(attached["example_model"][0], model, 1e-6)


def test_a_line_that_the_models_lack_stands_out_in_the_stack_at_rest(fitter, tmp_path):
    stars = fauve.simulate(fitter.grid, 40, snr=100, stars={"rv": (-300, 300)})
    at_rest = stars.wavelength / (1 + stars.columns["true_rv"][:, None] / SPEED_OF_LIGHT)
    centre = convert_medium(np.array([8575.0]), "air", "vacuum")
    flux = stars.flux - 0.02 * np.exp(-0.5 * ((at_rest - centre) / 0.5) ** 2)
    write_spectra(tmp_path / "a.h5", replace(stars, flux=flux.astype("f4")))
    attached = fauve.fit_survey(fitter, tmp_path / "a.h5").result.attachments
    deepest = np.nanargmin(np.where(attached["stack_count"] > 8, attached["stack_residuals"], 0))
    assert attached["stack_wavelength"][deepest] == pytest.approx(8575, abs=0.4)
    assert attached["stack_residuals"][deepest] == pytest.approx(-0.02, abs=0.007)
