"""The error that a user can mend."""

from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a file, a name or a setting. The message says what came and what is needed."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names for a message, with a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def require_known(kind: str, name: object, known: Iterable[object]) -> None:
    """Refuse a name that is not one of `known`, and list those."""
    known = list(known)
    if name not in known:
        raise InputError(f"Unknown {kind} '{name}'; choose from {some(known, 40)}.")


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
