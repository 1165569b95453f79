import os
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from numba.core import caching

STEP = "from fauve.kernels.jit import step\n\n@step\ndef shift(x):\n    return x + {}\n"
KERNEL = """
from fauve.kernels.jit import kernel
from inner import shift

@kernel
def last(values):
    return shift(values[-1])
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Import a kernel anew, as another run would. Its step lies in a second file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")

    def load(shift=1):
        (tmp_path / f"step_{shift}.py").write_text(STEP.format(shift))
        (tmp_path / "inner.py").write_text(f"from step_{shift} import shift\n")
        (tmp_path / "outer.py").write_text(KERNEL)
        sys.path_importer_cache.pop(str(tmp_path), None)
        forget()
        return import_module("outer").last

    def forget():
        for name in ("outer", "inner", "step_1", "step_10"):
            sys.modules.pop(name, None)

    yield load
    forget()


def test_a_second_run_compiles_nothing(fresh_kernel):
    assert fresh_kernel()(np.arange(3.0)) == 3
    again = fresh_kernel()
    assert again(np.arange(3.0)) == 3
    assert again.dispatcher.stats.cache_hits and not again.dispatcher.stats.cache_misses


def test_a_changed_step_is_noticed_by_a_kernel_in_another_file(fresh_kernel, tmp_path):
    assert fresh_kernel(1)(np.arange(3.0)) == 3
    assert fresh_kernel(10)(np.arange(3.0)) == 12
    assert len(list(tmp_path.glob("__pycache__/outer.last*"))) == 1


def test_a_damaged_cache_is_compiled_again(fresh_kernel, tmp_path):
    fresh_kernel()(np.arange(3.0))
    for path in tmp_path.glob("__pycache__/*.kernel"):
        path.write_bytes(path.read_bytes()[:100])
    assert fresh_kernel()(np.arange(3.0)) == 3


def test_kernels_run_where_nothing_can_be_written(fresh_kernel, tmp_path, monkeypatch):
    def refuse(self):
        raise PermissionError

    loaded_in_time = fresh_kernel()
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert loaded_in_time(np.arange(3.0)) == fresh_kernel()(np.arange(3.0)) == 3
    assert not list(tmp_path.rglob("*.kernel"))


def test_workers_that_start_together_leave_a_sound_cache(fresh_kernel, tmp_path):
    kernel, types = fresh_kernel(), ("f4", "f8")
    script = "import numpy, outer; outer.last(numpy.arange(3, dtype={!r}))"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    workers = [
        subprocess.Popen([sys.executable, "-c", script.format(t)], cwd=tmp_path, env=environment)
        for t in types
    ]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert [kernel(np.arange(3, dtype=t)) for t in types] == [3, 3]
    assert len(kernel.dispatcher.stats.cache_hits) == 2


def test_the_run_that_compiles_gives_the_same_bits_as_the_next(tmp_path):
    program = (
        "import fauve; stars = fauve.simulate('rvs-raw', 20, stars={'rv': (-100, 100)}); "
        "print(fauve.fit('rvs-raw', stars).values.tolist())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(2)
    )
    assert any(tmp_path.rglob("*.kernel"))
    assert first == second
