import numpy as np

from examples import lecture


def test_maximum_likelihood_reaches_the_bound_and_the_quick_estimators_do_not(capsys, tmp_path):
    lecture.main(tmp_path / "lecture.png")
    lines = (
        line for line in capsys.readouterr().out.splitlines() if "," in line[:34] or "forms" in line
    )
    x_column = {line[:34].strip(): line[45:56] for line in lines}
    bound = float(x_column["Cramér-Rao bound, numerical"])
    assert float(x_column["Condon's closed forms"]) == bound
    np.testing.assert_allclose(float(x_column["scatter, maximum likelihood"]), bound, rtol=0.05)
    for quick in ("peak pixel", "centroid", "projections"):
        assert float(x_column[f"scatter, {quick}"]) > 5 * bound
    assert (tmp_path / "lecture.png").stat().st_size
