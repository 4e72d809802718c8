"""Statistics on plain arrays."""

from typing import TYPE_CHECKING, Any

from whatwhere.stats.rank_correlation import kendall_tau

if TYPE_CHECKING:
    from whatwhere.stats.estimators import PCA, RidgeCV

__all__ = ["PCA", "RidgeCV", "kendall_tau"]


def __getattr__(name: str) -> Any:
    # On first use: scikit-learn takes half a second to import.
    if name in __all__:
        from whatwhere.stats import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'whatwhere.stats' has no attribute '{name}'")
