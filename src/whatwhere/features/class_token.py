"""Where a class token is, found when a network joins it to the tokens of the stimulus."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from whatwhere.models.tracing import ByMemory, Call

AMBIGUOUS = -1
"""Several learned tokens were joined, and nothing says which of them is a class token."""

# The attributes under which timm, torchvision and transformers keep these tokens.
_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")
_OTHER_TOKENS = ("reg_token", "register_tokens", "storage_tokens", "mask_token")


@dataclass(frozen=True)
class Piece:
    """One of the tensors that are concatenated along their tokens."""

    tensor: Tensor
    n_tokens: int
    from_stimulus: bool
    class_token: int | None
    """Where it is already known to have one."""


class ClassTokenFinder:
    def __init__(self, network: nn.Module) -> None:
        self._made_from = ByMemory[frozenset[str]]()
        for name, parameter in network.named_parameters():
            self._made_from.set(parameter, frozenset([name.rpartition(".")[2]]))
        self._places: dict[int, int] = {}
        """The class token's place in each length of sequence that has had one."""
        self._n_in_front = 0

    def follow_weights(self, call: Call, results: Sequence[Tensor]) -> None:
        """A token stays one when it is repeated over the batch, or given a position embedding."""
        names = frozenset().union(*(self._made_from.get(tensor) or () for tensor in call.inputs))
        for result in results:
            self._made_from.set(result, names)

    def find(self, pieces: Sequence[Piece]) -> int | None:
        """The class token's place in the concatenation of `pieces`, if it has one."""
        *starts, length = itertools.accumulate((piece.n_tokens for piece in pieces), initial=0)
        place = self._find(pieces, starts, length)
        if place is not None:
            self._places[length] = place
        return place

    def _find(self, pieces: Sequence[Piece], starts: Sequence[int], length: int) -> int | None:
        learned = []
        for start, piece in zip(starts, pieces, strict=True):
            if piece.class_token is not None:
                return AMBIGUOUS if piece.class_token == AMBIGUOUS else start + piece.class_token
            names = frozenset() if piece.from_stimulus else self._made_from.get(piece.tensor)
            if any(name.startswith(_CLASS_TOKENS) for name in names or ()):
                return self._first_seen(start, piece)
            if names and names.isdisjoint(_OTHER_TOKENS):
                learned.append((start, piece))
        # Many networks take the class token off, treat the patches as a map, and put it back.
        if pieces[0].from_stimulus and pieces[0].n_tokens <= self._n_in_front < pieces[-1].n_tokens:
            return 0
        if len(learned) == 1 and learned[0][1].n_tokens == 1:
            return self._first_seen(*learned[0])
        return AMBIGUOUS if learned else self._places.get(length)

    def _first_seen(self, start: int, piece: Piece) -> int:
        if start == 0:
            self._n_in_front = piece.n_tokens
        return start
