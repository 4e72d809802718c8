"""Where a class token is, found when a network joins it to the tokens of the stimulus."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from whatwhere.models.tracing import ByMemory, Call

AMBIGUOUS = -1
"""Other tokens were joined to the patches, and nothing says which of them is a class token."""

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
        for module in network.modules():
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and (
                    name in module._parameters or name.startswith(_CLASS_TOKENS)
                ):
                    self._made_from.set(tensor, frozenset([name]))
        self._places: dict[int, int] = {}
        """The class token's place in each length of sequence that has had one."""
        self._n_in_front = 0
        self._has_registers = any(
            name.endswith(_OTHER_TOKENS) for name, _ in network.named_parameters()
        )

    def follow(
        self, call: Call, results: Sequence[Tensor], from_stimulus: Callable[[Tensor], bool]
    ) -> None:
        """A token stays one when it is repeated over the batch, or something is added to it."""
        if call.from_stimulus and call.name != "add":
            return
        weights = [tensor for tensor in call.inputs if not from_stimulus(tensor)]
        names = frozenset[str]().union(*(self._made_from.get(tensor) or () for tensor in weights))
        if call.from_stimulus:
            names = frozenset(name for name in names if name.startswith(_CLASS_TOKENS))
        for result in results:
            self._made_from.set(result, names)

    def is_learned(self, tensor: Tensor) -> bool:
        """Whether it is made of parameters that the libraries do not name as another kind of token."""
        names = self._made_from.get(tensor)
        return bool(names and names.isdisjoint(_OTHER_TOKENS))

    def find(self, pieces: Sequence[Piece], *, is_sequence: bool) -> int | None:
        """The class token's place in the concatenation of `pieces`, if it has one.

        `is_sequence` says that they are joined along their only axis of positions.
        """
        *starts, length = itertools.accumulate((piece.n_tokens for piece in pieces), initial=0)
        place = self._find(pieces, starts)
        if place is None:
            place = self._places.get(length)
        if place is None and is_sequence and self._has_a_lone_token(pieces):
            place = AMBIGUOUS
        if place is not None:
            self._places[length] = place
        return place

    def _find(self, pieces: Sequence[Piece], starts: Sequence[int]) -> int | None:
        learned = []
        for start, piece in zip(starts, pieces, strict=True):
            if piece.class_token is not None:
                return AMBIGUOUS if piece.class_token == AMBIGUOUS else start + piece.class_token
            names = self._made_from.get(piece.tensor) or ()
            if any(name.startswith(_CLASS_TOKENS) for name in names):
                return self._first_seen(start, piece)
            if self.is_learned(piece.tensor):
                learned.append((start, piece))
        # Many networks take the class token off, treat the patches as a map, and put it back.
        if pieces[0].from_stimulus and pieces[0].n_tokens <= self._n_in_front < pieces[-1].n_tokens:
            return 0
        if len(learned) == 1 and learned[0][1].n_tokens == 1:
            return self._first_seen(*learned[0])
        return AMBIGUOUS if learned else None

    def _has_a_lone_token(self, pieces: Sequence[Piece]) -> bool:
        """One of zeros, or the patches' mean, may be a class token, or may be padding."""
        if len(pieces) != 2 or max(piece.n_tokens for piece in pieces) == 1:
            return False
        lone = min(pieces, key=lambda piece: piece.n_tokens)
        return (
            lone.n_tokens == 1 and not self._made_from.get(lone.tensor) and not self._has_registers
        )

    def _first_seen(self, start: int, piece: Piece) -> int:
        if start == 0:
            self._n_in_front = piece.n_tokens
        return start
