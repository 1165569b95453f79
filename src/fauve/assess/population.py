"""A simulated survey whose stars lie roughly where the Galaxy's do."""

import numpy as np

from fauve.assess.simulate import Simulation
from fauve.kernels.jit import Array

# Sketches of where stars of solar metallicity lie, and no model of their evolution. Each sequence
# has its share of the stars, its (teff, logg) knots, and its spread in both.
_SEQUENCES = (
    (0.40, [(4500, 4.62), (5200, 4.55), (5700, 4.42), (6000, 4.28), (6350, 4.10)], (70, 0.06)),
    (0.12, [(6150, 4.05), (5850, 3.90), (5400, 3.80), (5000, 3.60)], (90, 0.08)),
    (0.32, [(5000, 3.60), (4830, 3.15), (4650, 2.65), (4420, 2.10), (4100, 1.45)], (45, 0.05)),
    (0.16, [(4680, 2.38), (4800, 2.48)], (45, 0.05)),
)
_THICK_DISC = 0.25
_KELVIN_PER_DEX = -380


class Population(Simulation):
    """Dwarfs, subgiants, giants and a red clump, from a thin and a thick disc.

    The grid must have teff, logg, mh and alpha.
    """

    def draw_stars(self, generator: np.random.Generator) -> Array:
        n = len(stars := super().draw_stars(generator))
        kind = generator.choice(len(_SEQUENCES), n, p=[share for share, *_ in _SEQUENCES])
        along, place = generator.beta(1.6, 1.6, n), generator.standard_normal((2, n))
        for i, (_, knots, spreads) in enumerate(_SEQUENCES):
            for axis, values, spread in zip(place, np.transpose(knots), spreads, strict=True):
                track = np.interp(along, np.linspace(0, 1, len(knots)), values)
                axis[kind == i] = (track + spread * axis)[kind == i]
        thick = generator.random(n) < _THICK_DISC
        mh = generator.normal(np.where(thick, -0.6, -0.1), np.where(thick, 0.28, 0.17))
        alpha = generator.normal(np.where(thick, 0.28, 0.04 - 0.1 * mh), 0.03)
        teff, logg = place[0] + _KELVIN_PER_DEX * mh, place[1]
        for name, values in {"teff": teff, "logg": logg, "mh": mh, "alpha": alpha}.items():
            stars[:, self.grid.names.index(name)] = values.clip(*self.ranges[name])
        return stars
