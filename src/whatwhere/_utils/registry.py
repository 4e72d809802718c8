"""Tables of names for what can be added from outside: readers, methods, model sources, objectives."""

import functools
import importlib.metadata
import pkgutil
from collections.abc import Iterator, Mapping

from whatwhere._utils.errors import require_known


class Registry[T](Mapping[str, T]):
    """Things by name. One given as "module:attribute" is imported when it is first asked for.

    An installed package adds its own under the entry point group `group`, and a script with
    `register`.
    """

    def __init__(self, noun: str, group: str, built_in: Mapping[str, str]) -> None:
        self._noun = noun
        self._group = group
        self._built_in = built_in

    @functools.cached_property
    def _entries(self) -> dict[str, T | str]:
        installed = importlib.metadata.entry_points(group=self._group)
        return {**self._built_in, **{entry.name: entry.value for entry in installed}}

    def register(self, name: str, thing: T) -> None:
        self._entries[name] = thing

    def __getitem__(self, name: str) -> T:
        """An unknown name is refused with the known ones."""
        require_known(self._noun, name, self._entries)
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
