"""Following every operation of a forward pass, at the level of PyTorch's dispatcher.

Whatever a network's Python code does (hooks, attributes, imported helpers), its result comes from
these operations. So they say what it computes, what it overwrites, and where each axis goes.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def memory_of(tensor: Tensor) -> object:
    """What a tensor shares with all of its views."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class ByMemory[T]:
    """A value for each tensor and its views, which keeps no tensor alive."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[weakref.ref, T]] = {}

    def get(self, tensor: Tensor) -> T | None:
        memory = memory_of(tensor)
        reference, value = self._values.get(id(memory), (None, None))
        return value if reference is not None and reference() is memory else None

    def set(self, tensor: Tensor, value: T) -> None:
        memory = memory_of(tensor)
        self._values[id(memory)] = (weakref.ref(memory), value)


@dataclass(frozen=True)
class Call:
    """One operation, such as ``aten.convolution``."""

    operator: Any
    arguments: dict[str, Any]
    """By the names of the operator's schema."""
    inputs: list[Tensor]
    written: list[Tensor]
    """The inputs that it changes in place."""
    from_stimulus: bool
    """Whether its result depends on the stimulus, and not on weights and constants alone."""

    @property
    def name(self) -> str:
        return self.operator.overloadpacket.__name__


class Observer:
    """Is told of every operation but views, which only rearrange memory."""

    def before(self, call: Call) -> None:
        pass

    def after(self, call: Call, results: Sequence[Tensor]) -> None:
        pass


class Trace(TorchDispatchMode):
    """Within this context, `observers` see what this thread computes."""

    def __init__(self) -> None:
        super().__init__()
        self.observers: list[Observer] = []
        self.is_paused = False
        self._from_stimulus = ByMemory[bool]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping would import the compiler, which takes seconds. Nothing is compiled under a trace.
        return False

    def start_from(self, stimulus: Tensor) -> None:
        self._from_stimulus.set(stimulus, True)

    def from_stimulus(self, tensor: Tensor) -> bool:
        return bool(self._from_stimulus.get(tensor))

    def existed_before(self, tensor: Tensor) -> bool:
        """Whether this is a weight, a buffer or a constant, which no traced operation has made."""
        return self._from_stimulus.get(tensor) is None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.is_paused or _is_view(operator):
            return operator(*args, **kwargs)
        call = self._describe(operator, args, kwargs)
        for observer in self.observers:
            observer.before(call)
        returned = operator(*args, **kwargs)
        results = call.written or tensors_in(returned)
        for observer in self.observers:
            observer.after(call, results)
        for result in results:
            if call.from_stimulus or not (call.written and self.existed_before(result)):
                self._from_stimulus.set(result, call.from_stimulus)
        return returned

    def _describe(self, operator: Any, args: Any, kwargs: Any) -> Call:
        schema = operator._schema.arguments
        arguments = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
        inputs = tensors_in(arguments)
        written = tensors_in([arguments.get(a.name) for a in schema if a.is_write])
        name = operator.overloadpacket.__name__
        takes_only_the_shape = name.startswith("new_") or name.endswith("_like")
        from_stimulus = not takes_only_the_shape and any(map(self.from_stimulus, inputs))
        return Call(operator, arguments, inputs, written, from_stimulus)


def _is_view(operator: Any) -> bool:
    unmarked = operator.overloadpacket.__name__ in _UNMARKED_VIEWS
    return operator.is_view or torch.Tag.inplace_view in operator.tags or unmarked


_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
