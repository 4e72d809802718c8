"""Recognising a network exactly, so that the cache never gives another's features.

A network is identified by the operations that it runs on an input, with all their weights and
constants. That holds for every input of the same shape, unless Python code looks at values that come
from the stimulus, and so may choose other operations for another. Such a network has no fingerprint.
"""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from whatwhere._storage.hashing import digest
from whatwhere._utils.devices import choose_device
from whatwhere.models import hooks
from whatwhere.models.evaluation import evaluating
from whatwhere.models.model import Model
from whatwhere.models.tracing import ByMemory, Call, Observer, Trace, tensors_in

_KNOWN_OPERATORS = ("aten", "prims", "torchvision", "profiler")
"""Namespaces. Any other operator is someone's own, whose code may have been edited."""
_WAYS_OUT = ("numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "__cuda_array_interface__")
"""The methods by which values leave PyTorch without passing its dispatcher."""
_PLAIN = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)


def tensor_digest(tensor: Tensor) -> str:
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    flat = dense.resolve_conj().cpu().contiguous().as_strided([dense.numel()], [1])
    return digest(str(tensor.dtype), tuple(tensor.shape), flat.view(torch.uint8).numpy())


def weights_digest(module: nn.Module) -> str:
    """For the record of a result. It does not cover what the network does with its weights."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return digest([(name, tensor_digest(tensor)) for name, tensor in tensors])


class Fingerprint(Observer, TorchFunctionMode):
    """A digest of all that has been computed under `trace`. It must be entered as well."""

    def __init__(self, trace: Trace, model: Model) -> None:
        super().__init__()
        self._trace = trace
        trace.observers.append(self)
        self._digest: str | None = digest(model.preprocessing())
        self._numbers = ByMemory[int]()
        self._n_results = 0

    def of(self, tensor: Tensor) -> str | None:
        """Identifies how `tensor` comes from the stimulus; None if that cannot be known."""
        described = self._describe(tensor)
        return self._digest and digest(self._digest, described)

    def before(self, call: Call) -> None:
        if call.operator.namespace not in _KNOWN_OPERATORS:
            self._digest = None
        if call.from_stimulus and _shows_values_to_python(call):
            self._values_were_seen()
        arguments = {name: self._describe(value) for name, value in call.arguments.items()}
        self._digest = self._digest and digest(self._digest, str(call.operator), arguments)

    def after(self, call: Call, results: Sequence[Tensor]) -> None:
        for result in results:
            self._n_results += 1
            self._numbers.set(result, self._n_results)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        leaving = tensors_in(args) if getattr(function, "__name__", "") in _WAYS_OUT else []
        if not self._trace.is_paused and any(map(self._trace.from_stimulus, leaving)):
            self._values_were_seen()
        return function(*args, **(kwargs or {}))

    def _describe(self, value: Any) -> Any:
        if self._digest is None or value is None or isinstance(value, torch.device):
            return None
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, _PLAIN):
            return repr(value)
        if not isinstance(value, Tensor) or type(value.data) is not Tensor:
            self._digest = None
            return None
        if self._trace.existed_before(value):
            return tensor_digest(value)
        view = (value.stride(), value.storage_offset()) if value.layout == torch.strided else None
        return [self._numbers.get(value), str(value.dtype), value.shape, view, value.is_conj()]

    def _values_were_seen(self) -> None:
        """What our own networks do with the values is fixed by our version."""
        if _calling_package() == "whatwhere":
            self._digest = self._digest and digest(self._digest, version("whatwhere"))
        else:
            self._digest = None


def _shows_values_to_python(call: Call) -> bool:
    """As a number, as `item` does, or as a shape, as `nonzero` does."""
    if call.name == "index":
        return any(index.dtype == torch.bool for index in tensors_in(call.arguments["indices"]))
    revealing = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
    return any(tag in call.operator.tags for tag in revealing)


def _calling_package() -> str:
    """The package whose code asked PyTorch for the current operation."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package != "torch" and module not in (__name__, Trace.__module__):
            return package
        frame = frame.f_back
    return ""


def model_digest(model: Model) -> str | None:
    """Changes whenever any feature of `model` would; None if the network cannot be identified."""
    device = choose_device(None)
    layers: list[tuple[str, str | None]] = []

    def note(layer: str, _module: str, tensor: Tensor) -> None:
        with trace.paused():
            layers.append((layer, fingerprint.of(tensor)))

    with evaluating(model, device) as state:
        trace = state.watch(Trace())
        fingerprint = Fingerprint(trace, model)
        inputs = model.as_input(model.noise(2).to(device)).contiguous()
        trace.start_from(inputs)
        try:
            with trace, fingerprint:
                hooks.run(model, inputs, hooks.submodules(model.module), note)
        except Exception:  # Extraction will say why the network does not run.
            return None
        finally:
            state.restore()
    if not layers or any(found is None for _, found in layers):
        return None
    pathways = [model.pathway(layer) for layer, _ in layers]
    declared = [model.layers and list(model.layers), dict(model.channel_axis), model.class_token]
    return digest(layers, pathways, declared)
