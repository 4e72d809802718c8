"""Progress and remarks on standard error. Quick work stays silent."""

import codecs
import logging
import sys
import unicodedata
import warnings

# In a notebook without ipywidgets, tqdm warns and then falls back on text, which is all we need.
with warnings.catch_warnings(action="ignore"):
    from tqdm.auto import tqdm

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


class _StandardError(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, in what its encoding can hold."""

    def emit(self, record: logging.LogRecord) -> None:
        encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        text = self.format(record).encode(encoding, SPELL_OUT).decode(encoding)
        print(text, file=sys.stderr, flush=True)


logger = logging.getLogger("whatwhere")
"""Remarks have the level INFO. A higher level silences them, and the progress bars too."""
logger.addHandler(_StandardError())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


def progress_bar(label: str, total: float, *, done: float = 0, show: bool = True) -> tqdm:
    """The share done and the time left. It is redrawn on a terminal, and seldom in a log file."""
    is_log = not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        disable=not (show and sys.stderr and logger.isEnabledFor(logging.INFO)),
        delay=QUIET_SECONDS,
        mininterval=LOG_INTERVAL_SECONDS if is_log else 0.2,
        maxinterval=LOG_INTERVAL_SECONDS,
        smoothing=0,
        leave=False,
        # A bar within a bar would move the cursor, which a log file shows as escape codes.
        position=0 if is_log else None,
        bar_format="{desc}: {percentage:.0f}%, {remaining} left{postfix}",
    )
