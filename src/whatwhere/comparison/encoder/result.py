"""A kept encoder as a result."""

from whatwhere.comparison.result import Comparison


class EncoderResult(Comparison):
    """The comparison that scored an encoder, with the encoder's own record and arrays."""

    kind = "encoder"
    report = "whatwhere.comparison.encoder.report"
