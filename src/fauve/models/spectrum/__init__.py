"""A gridded spectrum as an instrument sees it."""
