"""Build the bundled responses to elements: python scripts/build_responses.py ../shared/data"""

import sys
from pathlib import Path

import h5py

import fauve
from fauve.grid.storage import store_responses

BUNDLED = Path(__file__).resolve().parents[1] / "src" / "fauve" / "grid" / "data"


def main(data):
    for name in ("rvs", "optical"):
        models = data / "grids" / f"{name}_starter.npz"
        grid = fauve.add_responses(models, data / "grids" / f"{name}_responses.npz")
        with h5py.File(path := BUNDLED / f"{name}-responses.h5", "w") as file:
            store_responses(grid.responses, file)
        print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
