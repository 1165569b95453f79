"""The bands in which the Earth's air absorbs too much for a fit."""

TELLURIC_BANDS = (
    (6270.0, 6330.0),  # O2 gamma
    (6860.0, 6970.0),  # O2 B
    (7160.0, 7340.0),  # H2O
    (7585.0, 7715.0),  # O2 A
    (8125.0, 8360.0),  # H2O
    (8930.0, 9870.0),  # H2O
    (11_000.0, 11_650.0),  # H2O
    (12_570.0, 12_780.0),  # O2
    (13_300.0, 15_000.0),  # H2O, between J and H
    (17_800.0, 19_700.0),  # H2O, between H and K
    (19_970.0, 20_250.0),  # CO2
    (20_480.0, 20_750.0),  # CO2
    (24_500.0, 29_500.0),  # H2O
)
"""(low, high) in Angstrom, in air."""
