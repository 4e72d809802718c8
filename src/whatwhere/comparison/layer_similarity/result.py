"""The result of `similarity`."""

from whatwhere.results.result import Result, Table


class LayerSimilarity(Result):
    """Layer against layer."""

    kind = "layers"
    report = "whatwhere.comparison.layer_similarity.report"

    summary = Table()
    """For each pair of pathways: the mean score over pairs of different layers."""
    layers = Table()
    """For each pair of layers: tau-b between their similarity matrices."""
