"""Run the job that a FERRE control file describes, and write FERRE's files."""

from fauve.survey.ferre.run import FerreRun, run_ferre

__all__ = ["FerreRun", "run_ferre"]
