"""FERRE's files: grids, inputs, results, and the control file of a job."""
