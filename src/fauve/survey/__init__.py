"""Many files: chunks, workers, resuming and Dask."""
