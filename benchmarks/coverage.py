"""How often the errors of maximum likelihood cover the truth, with 50 draws of noise a star."""

from itertools import product

import numpy as np

import fauve
from benchmarks.harness import DATA, show
from benchmarks.observing import at_rest, coverage, in_motion
from benchmarks.spectra import PLAIN

SNRS = (20, 50, 100)
DRAWS = 50


def _show(what, outcomes, target):
    covered, beyond = zip(*outcomes, strict=True)
    show(what, f"{np.min(covered):.1%} to {np.max(covered):.1%}, {max(beyond):.2%}", target)


def main():
    grids = {name: DATA / "grids" / f"rvs_{name}.npz" for name in ("3d", "4d")} | {
        "starter": "rvs-raw"
    }
    show("Over S/N 20, 50 and 100", "within 1, beyond 5 sigma")
    for name, grid in grids.items():
        default = fauve.Fitter(grid)
        fitters = {"default": default, "plain": default.replace(**PLAIN)}
        for kind, (setting, fitter) in product(
            ("white", "tilted", "uneven", "correlated"), fitters.items()
        ):
            if (kind, setting) != ("tilted", "plain"):
                observed = (at_rest(name, snr, DRAWS, kind, seed=snr) for snr in SNRS)
                outcomes = [coverage(fitter.fit(spectra), truth) for spectra, truth in observed]
                _show(
                    f"truth_{name}, {setting} fit, {kind}",
                    outcomes,
                    f"65 to {72 if name == '3d' else 82}%, < 0.3%",
                )
    fitter = fauve.Fitter(grids["3d"])
    observed = (at_rest("3d", 20, DRAWS, "correlated", seed=seed) for seed in range(20))
    beyond = [coverage(fitter.fit(spectra), truth)[1] for spectra, truth in observed]
    show(
        "Beyond 5 sigma on truth_3d, correlated, S/N 20, twenty seeds",
        f"{np.mean(beyond):.2%} ({min(beyond):.2%} to {max(beyond):.2%})",
        "< 0.3%",
    )
    for rotating in (False, True):
        fitter, outcomes, biases = fauve.Fitter(grids["3d"], vsini=rotating), [], []
        for snr in SNRS:
            spectra, truth = in_motion(snr, DRAWS, rotating, seed=snr)
            outcomes.append(coverage(result := fitter.fit(spectra), truth))
            biases.append(abs(np.mean(result["rv"] - truth[:, 3])))
        _show(
            "In motion, with cosmic rays" + ", rotating" * rotating, outcomes, "63 to 75%, < 0.5%"
        )
        show("  largest bias in velocity", f"{max(biases):.3f} km/s", "< 0.1 km/s")


if __name__ == "__main__":
    main()
