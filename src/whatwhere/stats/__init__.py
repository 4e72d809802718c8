"""Statistics on plain arrays."""

from whatwhere.stats.rank_correlation import kendall_tau

__all__ = ["kendall_tau"]
