"""Which pixels count, for how much, and how they are correlated."""
