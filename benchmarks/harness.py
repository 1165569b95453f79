"""What the benchmarks share: clocks, the reference data, FERRE, and one way to print a figure."""

import runpy
import time
from functools import cache
from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"


def seconds(work, repeats=3, clock=time.process_time):
    """Return the best time of `work()`, after one call that compiles and fills the caches."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def show(what, measured, target=""):
    """Print a figure beside its target."""
    print(f"{what:<62} {measured:>24}   {target}".rstrip(), flush=True)


def noisy_truth(name, snr, n, seed=0):
    """Return (truth file, true parameters, flux, error) for n noisy copies of a truth set."""
    truth = dict(np.load(DATA / "spectra" / f"truth_{name}.npz"))
    rows = np.arange(n) % len(truth["flux"])
    error = np.full((n, truth["flux"].shape[1]), 1 / snr, np.float32)
    noise = np.random.default_rng(seed).standard_normal(error.shape, np.float32)
    return truth, truth["parameters"][rows], truth["flux"][rows] + error * noise, error


@cache
def ferre_rate(name="3d", settings="FASTEST", n=2000):
    """Return FERRE's spectra per CPU-second on a truth set at S/N 50, the better of two runs."""
    peer = runpy.run_path(str(SHARED / "tools" / "ferre_peer.py"))
    grid = np.load(DATA / "grids" / f"rvs_{name}.npz")
    _, _, flux, error = noisy_truth(name, 50, n)
    models = grid["parameters"], grid["flux"], grid["wavelength"]
    return n / min(peer["run_ferre"](*models, flux, error, peer[settings])[2] for _ in range(2))
