"""Maximum likelihood on blocks of problems. Nothing here knows of spectra or files."""
