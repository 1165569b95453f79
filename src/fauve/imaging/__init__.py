"""Finding, grouping and fitting the sources of an image."""
