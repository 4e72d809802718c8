"""The kind of result that this task gives."""

from whatwhere.results.result import Result, Table


class LayerSimilarity(Result):
    """Layer against layer."""

    kind = "layers"
    report = "whatwhere.comparison.layer_similarity.report"

    summary = Table()
    layers = Table()
