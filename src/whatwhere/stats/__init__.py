"""Statistics on plain arrays."""

import lazy_loader

# Loaded on first use, since scikit-learn and Numba are slow to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
