"""Progress and remarks on standard error. Quick work stays silent."""

import codecs
import datetime
import sys
import time
import unicodedata
from types import TracebackType
from typing import Self

QUIET_SECONDS = 2.0
LOG_INTERVAL_SECONDS = 15.0
SPELL_OUT = "whatwhere.spell_out"
"""An error handler for text streams, which writes a stand-in for what their encoding lacks."""
_SYMBOLS = {"\N{MINUS SIGN}": "-", "≤": "<=", "≥": ">=", "×": "x", "²": "^2", "±": "+/-"}  # noqa: RUF001


def _stand_in(character: str) -> str:
    """Greek letters by name, and others by number, so that two names never print alike."""
    match unicodedata.name(character, "").split():
        case ["GREEK", "SMALL", "LETTER", letter]:
            return letter.lower()
        case ["GREEK", "CAPITAL", "LETTER", letter]:
            return letter.capitalize()
    return _SYMBOLS.get(character) or character.encode("ascii", "backslashreplace").decode()


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_stand_in, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)


def say(message: str) -> None:
    encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
    print(message.encode(encoding, SPELL_OUT).decode(encoding), file=sys.stderr, flush=True)


class Progress:
    """A line with the share done and the time left: redrawn on a terminal, repeated in a log."""

    def __init__(self, label: str, total: float, *, done: float = 0, show: bool = True) -> None:
        self._label, self._total, self._done, self._first = label, total, done, done
        self._show = show
        self._start = time.monotonic()
        self._due = self._start + QUIET_SECONDS
        self._drawn = False

    def advance(self, amount: float = 1, remark: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if not self._show or now < self._due or self._done <= self._first:
            return
        left = (now - self._start) * (self._total - self._done) / (self._done - self._first)
        line = (
            f"{self._label}: {self._done / self._total:.0%}, "
            f"{datetime.timedelta(seconds=round(max(left, 0)))} left  {remark}"
        ).rstrip()
        if sys.stderr and sys.stderr.isatty():
            print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
            self._due, self._drawn = now + 0.2, True
        else:
            say(line)
            self._due = now + LOG_INTERVAL_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if self._drawn:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
