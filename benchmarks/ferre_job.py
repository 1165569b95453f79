"""One control file, run by FERRE and by `fauve ferre`: their answers and their whole times."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, SHARED, noisy_truth, show
from fauve import fit, read_grid, read_spectra, write_grid

CONTROL = """&LISTA
 NDIM = 3, NOV = 3, INDV = 1 2 3, SYNTHFILE(1) = 'grid.hdr', F_FORMAT = 1
 PFILE = 'a.ipf', FFILE = 'a.frd', ERFILE = 'a.err', OPFILE = 'a.opf', OFFILE = 'a.mdl'
 ERRBAR = 1, COVPRINT = 1, NTHREADS = 1, {settings}
/
"""


def run(command, folder, n, settings):
    """Return the .opf's numbers, and the CPU and wall seconds of the whole process."""
    peer = runpy.run_path(str(SHARED / "tools" / "ferre_peer.py"))
    keys = ", ".join(f"{key} = {value}" for key, value in peer[settings].items())
    (folder / "input.nml").write_text(CONTROL.format(settings=keys))
    (folder / "a.ipf").write_text("".join(f"{row} 6000 3 -1\n" for row in range(n)))
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, cwd=folder, capture_output=True, preexec_fn=peer["_allow_large_stack"])
    times = sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - start
    rows = np.loadtxt(folder / "a.opf")[:, 1:]
    for output in ("a.opf", "a.mdl"):
        (folder / output).unlink()
    return rows, *times


def agreement(what, ours, theirs):
    distance = np.abs(ours[:, :3] - theirs[:, :3]) / ours[:, 3:6]
    within = np.mean((distance < 1).all(axis=1))
    show(f"stars within their errors of FERRE's {what}", f"{within:.1%}")
    show("  median difference, in sigmas", " / ".join(f"{d:.2f}" for d in np.median(distance, 0)))
    differs = (distance >= 1).any(axis=1)
    better = np.mean(ours[differs, 8] <= theirs[differs, 8] + 1e-4)
    show("  of the others, those with no higher chi-square in fauve", f"{better:.1%}")


def job(folder, n=20_000):
    write_grid(read_grid(DATA / "grids" / "rvs_3d.npz"), folder / "grid.hdr")
    _, _, flux, error = noisy_truth("3d", 50, n)
    np.savetxt(folder / "a.frd", flux, "%.6g")
    np.savetxt(folder / "a.err", error, "%.6g")
    ferre = [Path(find_spec("ferre").origin).parent / "bin" / "ferre"]
    fauve = [sys.executable, "-m", "fauve", "ferre"]
    run(fauve, folder, 10, "FASTEST")
    ours, cpu, wall = run(fauve, folder, n, "FASTEST")
    theirs, peer_cpu, peer_wall = run(ferre, folder, n, "FASTEST")
    show(f"{n:,} spectra on one thread: FERRE, CPU (wall) s", f"{peer_cpu:.1f} ({peer_wall:.1f})")
    show("  fauve ferre", f"{cpu:.1f} ({wall:.1f})")
    show("  share of FERRE's CPU time", f"{cpu / peer_cpu:.3f}", "< 0.2")
    agreement("fastest settings", ours, theirs)
    agreement("best settings", ours[:2000], run(ferre, folder, 2000, "MOST_ACCURATE")[0])


def apogee_star():
    grid = read_grid(DATA / "grids" / "ferre" / "apogee-dr17-mgiant-sparse.hdr")
    for kind in ("apStar", "aspcapStar"):
        result = fit(grid, read_spectra(DATA / "formats" / "apogee" / f"{kind}*"))
        values = "{:.0f} / {:.2f} / {:.2f}".format(*(result[n][0] for n in grid.names[::-1]))
        show(f"2M17334253-1654573 from {kind}, flags {result.flags[0]}", values, "3788 / 1.08 / 0")


def main():
    apogee_star()
    with tempfile.TemporaryDirectory() as name:
        job(Path(name))


if __name__ == "__main__":
    main()
