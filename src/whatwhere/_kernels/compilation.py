"""How Numba compiles our loops. They are kept on disk, and let other threads run."""

from numba import njit

bare = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
"""It counts no references, which is quicker to compile and to run; so it can make no array."""
inlined = njit(
    error_model="numpy",
    _nrt=False,
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
"""Only for other kernels to call. It must neither make nor return an array."""
