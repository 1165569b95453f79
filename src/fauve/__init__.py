"""Physical parameters, with error bars that can be believed, from spectra, images and functions."""

import lazy_loader

from fauve.version import __version__ as __version__

# The public names are those of `__init__.pyi`. Each is imported on first use, so that the command
# starts without loading numba or astropy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
