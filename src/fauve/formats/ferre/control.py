"""FERRE's control file, `input.nml`: what it asks for, and which of its keys fauve passes over."""

from dataclasses import dataclass
from pathlib import Path

from fauve.errors import FauveError
from fauve.formats.failures import blaming
from fauve.formats.ferre.namelist import Namelist, read_namelist

_INPUTS = ("PFILE", "FFILE", "ERFILE", "WFILE", "FILTERFILE", "LSFFILE")
OUTPUTS = ("OPFILE", "OFFILE", "SFFILE")
_HONOURED = {
    *_INPUTS,
    *OUTPUTS,
    *("NDIM", "NOV", "INDV", "NOBJ", "ONLY_OBJECT", "NLAMBDA", "SYNTHFILE", "F_FORMAT", "SNR"),
    *("YCUTOFF", "WINTER", "COVPRINT", "NTHREADS", "CONT", "NCONT", "OBSCONT", "MFORCE"),
    *("LSF", "NLSF", "NTIE", "FFORMAT", "FIXFILE"),
}
_REPLACED = {
    "fauve interpolates with cubic splines": "INTER MONO INDI TWINTER",
    "fauve searches in its own way": "ALGOR INIT INDINI NRUNS STOPCR SIMP SCOPE",
    "errors come from the curvature of chi-square": "ERRBAR COVPROP",
    "pixels are weighted by their errors": "BALANCE OPTIMIZE IMPACT WPHOT NFILTER REJECTCONT",
    "the grid is held compressed, and chi-square is in flux": "F_ACCESS PCACHI PCAPROJECT",
    "there are no chains": "CHAIN_NUM GEN_NUM BURNIN_LIMIT EXT_CHAIN_FILENAME EXT_GR_FILENAME",
    "there is no further output": "CHIOUT TRKOUT FPRINT SCRATCH",
    "no parameter is tied": "INDTIE TYPETIE TTIE0 TTIE TTIE2",
}
_GAUSSIAN_LSF = (3, 4, 13, 14)


@dataclass(frozen=True)
class Control:
    """A job. Keys that the fields do not cover can be read from `keys`.

    Attributes:
        files: the paths that are in use, by key.
        free: the parameters that are fitted, counted from 0.
        notes: a line for each group of keys that is not honoured.
    """

    keys: Namelist
    grids: list[Path]
    files: dict[str, Path]
    free: list[int]
    notes: list[str]

    def integer(self, key: str, default: int = 0) -> int:
        return self.keys.one(key, int, default)

    @property
    def normalises(self) -> bool:
        """Whether the data and the models are each divided by their continuum."""
        return _normalises(self.keys)

    def real(self, key: str, default: float) -> float:
        return self.keys.one(key, float, default)


def read_control(path: Path) -> Control:
    """Read a control file. Refuse it if passing over a key would change what is fitted."""
    with blaming(path), path.open("rb") as file:
        keys = read_namelist(file, "LISTA")
        _refuse_other_models(keys)
        n_free = keys.many("NOV", int, 1)[0]
        free = [axis - 1 for axis in keys.many("INDV", int, n_free)]
        grids = [name for name in keys.many("SYNTHFILE", str) if name]
        if not grids:
            raise FauveError("SYNTHFILE(1) is missing; name the grid")
        names = _file_names(keys, fitting=n_free > 0)
        # FERRE goes by the working folder, which is nearly always that of the control file.
        folder = path.parent if (path.parent / names["PFILE"]).exists() else Path()
        files = {key: folder / name for key, name in names.items()}
        _refuse_clashes(files, [path, *(folder / name for name in grids)])
        return Control(keys, [folder / name for name in grids], files, free, _notes(keys))


def _refuse_other_models(keys: Namelist) -> None:
    projected = keys.one("PCACHI", int) and not keys.one("PCAPROJECT", int)
    refusals = {
        "NTIE": (keys.one("NTIE", int), "fix the tied parameters in PFILE, or free them"),
        "LSF": (
            keys.one("LSF", int, 0) not in (0, *_GAUSSIAN_LSF),
            "use a Gaussian: 3, 4, 13 or 14",
        ),
        "MFORCE": (
            keys.one("MFORCE", int, 0) > 0 and keys.one("CONT", int) and not _normalises(keys),
            "with this CONT, leave it out",
        ),
        "FIXFILE": (any(keys.many("FIXFILE", str)), "apply the corrections to the grid"),
        "FFORMAT": (keys.one("FFORMAT", int), "give plain lines of flux"),
        "PCACHI": (projected, "give spectra in flux, not as projections"),
    }
    if found := [f"{key} ({remedy})" for key, (used, remedy) in refusals.items() if used]:
        raise FauveError(
            f"the result would depend on keys that are not honoured: {'; '.join(found)}"
        )


def _normalises(keys: Namelist) -> bool:
    return bool(keys.one("CONT", int, 0) > 0 and keys.one("OBSCONT", int, 1))


def _file_names(keys: Namelist, fitting: bool) -> dict[str, str]:
    needed = {
        "PFILE": True,
        "FFILE": fitting,
        "ERFILE": fitting and keys.one("SNR", float, -1) <= 0,
        "OPFILE": fitting,
        "WFILE": keys.one("WINTER", int, 0) > 0,
        "LSFFILE": keys.one("LSF", int, 0) > 0,
    }
    optional = {"FILTERFILE": fitting, "OFFILE": True, "SFFILE": fitting and keys.one("CONT", int)}
    needed["OFFILE"] = not fitting
    names = {
        key: keys.one(key, str)
        for key in (*_INPUTS, *OUTPUTS)
        if needed.get(key) or optional.get(key)
    }
    for key, name in names.items():
        if needed.get(key) and not name:
            raise FauveError(f"{key} is missing; name that file")
    return {key: name for key, name in names.items() if name}


def _refuse_clashes(files: dict[str, Path], others: list[Path]) -> None:
    taken = {path.resolve() for path in (*others, *(files[key] for key in _INPUTS if key in files))}
    for key in (key for key in OUTPUTS if key in files):
        if files[key].resolve() in taken:
            raise FauveError(f"{key} names a file that the job also uses; give it its own name")
        taken.add(files[key].resolve())


def _notes(keys: Namelist) -> list[str]:
    groups = {
        reason: [k for k in names.split() if k in keys] for reason, names in _REPLACED.items()
    }
    known = _HONOURED.union(*groups.values())
    groups["fauve does not know of it"] = [key for key in keys if key not in known]
    if abs(keys.one("CONT", int, 0)) > 1:
        groups["a polynomial of like freedom is fitted in each arm instead"] = ["CONT"]
    if keys.one("MFORCE", int, 0) > 0 and _normalises(keys):
        groups["the continuum already gives the model the level of the data"] = ["MFORCE"]
    notes = [f"{', '.join(names)}: not honoured; {why}" for why, names in groups.items() if names]
    if keys.one("MFORCE", int, 0) > 1 and not _normalises(keys):
        notes.append("MFORCE: noise biases the median, and so the fit, as in FERRE; prefer 1")
    return notes
