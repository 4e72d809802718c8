"""Where linear algebra runs: NumPy on a CPU, whose BLAS is the quicker, and PyTorch on a GPU.

The solvers use only what the arrays of both have in common, and these few calls.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whatwhere._utils.devices import choose_device
from whatwhere._utils.parallel import blas_map, n_threads

type Array = Any


class NumPyBackend:
    @property
    def n_workers(self) -> int:
        return n_threads()

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """An item to a thread. Inside one item, only the matrix products would be shared out."""
        return blas_map(function, items)

    def put(self, values: Array, dtype: Any = None) -> Array:
        return np.asarray(values, dtype)

    def get(self, values: Array) -> np.ndarray:
        return np.asarray(values)

    def eigh(self, matrix: Array, n_largest: int | None = None) -> tuple[Array, Array]:
        """Eigenvalues from the largest down, and their vectors as columns. Overwrites `matrix`."""
        n = len(matrix)
        kept = min(n_largest or n, n)
        if 6 * kept >= n and matrix.dtype == np.float64:
            # Unlike SciPy's, it lets other threads run; but it knows no single precision.
            values, vectors = np.linalg.eigh(matrix)
        else:
            import scipy.linalg

            # Finding only some vectors pays when they are few.
            how = {"subset_by_index": (n - kept, n - 1)} if 6 * kept < n else {"driver": "evd"}
            values, vectors = scipy.linalg.eigh(
                matrix.T, overwrite_a=True, check_finite=False, **how
            )
        return values[::-1][:kept].copy(), np.ascontiguousarray(vectors[:, ::-1][:, :kept])


class TorchBackend:
    n_workers = 1

    def __init__(self, device: Any) -> None:
        import torch

        self._torch, self._device = torch, device

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return [function(item) for item in items]

    def put(self, values: Array, dtype: Any = None) -> Array:
        if not isinstance(values, self._torch.Tensor):
            values = self._torch.from_numpy(np.require(values, requirements=["C", "W"]))
        return values.to(self._device, dtype and getattr(self._torch, np.dtype(dtype).name))

    def get(self, values: Array) -> np.ndarray:
        return values.cpu().numpy()

    def eigh(self, matrix: Array, n_largest: int | None = None) -> tuple[Array, Array]:
        values, vectors = self._torch.linalg.eigh(matrix)
        return values.flip(0)[:n_largest], vectors.flip(1)[:, :n_largest]


type Backend = NumPyBackend | TorchBackend


def backend_for(device: str | None) -> Backend:
    if device == "cpu":
        return NumPyBackend()
    chosen = choose_device(device)
    return TorchBackend(chosen) if chosen.type == "cuda" else NumPyBackend()
