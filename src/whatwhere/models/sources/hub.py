"""`hf:NAME`: a model of the Hugging Face Hub, or a folder that `save_pretrained` wrote."""

import contextlib
import copy
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from whatwhere._utils.errors import InputError, first_line, some
from whatwhere._utils.extras import import_extra
from whatwhere.models.model import Model
from whatwhere.models.provenance import library
from whatwhere.models.seeding import seeded, twin_seed
from whatwhere.models.sources import hub_client, hugging_face
from whatwhere.models.sources.untrained import as_untrained

_FOR_PRETRAINING = ("mask_token", "position_ids", "relative_position_index")
"""Stored by some checkpoints, and either unused on whole stimuli or worked out again."""


def from_hub(name: str, _seed: int) -> Model:
    """The network without its task's head, with the input that its processor makes."""
    transformers = import_extra("transformers")
    config = read_config(name)
    with _failing_as(name), _quietly():
        needed = _class_needed(config)
        network, loading = (needed or transformers.AutoModel).from_pretrained(
            _place(name),
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    _require_every_weight(network, loading, name)
    network = _vision_part(network) if needed else network
    return _as_model(network, name, _origin(name, config))


def untrained_from_hub(name: str, seed: int) -> Model:
    """Needs the configuration and the processor, and no weights."""
    config = read_config(name)
    with _failing_as(name), _quietly(), seeded(twin_seed(seed)):
        network = _built(config)
    return _as_model(network, name, as_untrained(_origin(name, config), seed))


def require_on_hub(name: str) -> None:
    """Refuse a name that is neither a folder nor a model of the Hub."""
    if not Path(_place(name)).is_dir():
        read_config(name)


def read_config(name: str) -> Any:
    """The configuration, which must be of a kind that transformers itself has the code for."""
    transformers = import_extra("transformers")
    place = _place(name)
    try:
        with hub_client.reaching_hub():
            stored, _ = transformers.PreTrainedConfig.get_config_dict(place)
    except Exception as error:  # The hub's client raises classes that change between its releases.
        raise InputError(
            f"hf:{name} is no folder here, and could not be read from the Hugging Face Hub "
            f"({first_line(error)})."
        ) from error
    if not stored:
        raise InputError(f"hf:{name} has no config.json; give a folder that save_pretrained wrote.")
    if stored.get("auto_map") and stored.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"hf:{name} needs its authors' code, and remote code is never run. If you trust it, "
            "load it in a function of your own, and name that as file.py:function."
        )
    with _failing_as(name), _quietly():
        config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    # A configuration may name a kernel on the Hub, which is remote code too.
    config._attn_implementation = None
    return config


def _place(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~") else name


def _saved_class(config: Any) -> Any:
    return getattr(import_extra("transformers"), (config.architectures or [""])[0], None)


def _class_needed(config: Any) -> Any:
    """The class that saved a checkpoint, if the library has no headless one for its weights.

    Depth estimators have none at all. That of CLIP or BLIP has a text tower, which a classifier or
    a captioner made of it lacks.
    """
    headless = import_extra("transformers").MODEL_MAPPING
    saved_as = _saved_class(config)
    if saved_as is None or type(config) not in headless:
        return saved_as
    if saved_as is headless[type(config)] or not hasattr(config, "vision_config"):
        return None
    with torch.device("meta"):
        saved = saved_as(copy.deepcopy(config))
    return saved_as if "vision_model" in dict(saved.named_children()) else None


def _vision_part(network: Any) -> Any:
    tower = getattr(network, "vision_model", network)
    # The processor is looked for under this name.
    tower.config.name_or_path = network.config.name_or_path
    return tower


def _built(config: Any) -> Any:
    transformers = import_extra("transformers")
    needed = _class_needed(config)
    if needed:
        return _vision_part(needed(copy.deepcopy(config))).float().eval()
    network = transformers.AutoModel.from_config(
        copy.deepcopy(config), dtype=torch.float32, trust_remote_code=False
    )
    saved_as = _saved_class(config)
    if saved_as and getattr(network, "pooler", None) is not None:
        # The trained network has a pooler only if the class that saved it had one.
        with torch.device("meta"):
            saved = saved_as(copy.deepcopy(config))
        if getattr(saved.base_model, "pooler", network.pooler) is None:
            network.pooler = None
    return network.eval()


def _as_model(network: Any, name: str, provenance: str) -> Model:
    with _quietly():
        model = hugging_face.from_module(network)
    if model is None:
        raise InputError(
            f"hf:{name} has no image or video processor that only resizes and normalises, so its "
            "input is not known. If it is a vision model, save its processor beside it; or declare "
            "its input with ww.Model(network, size=, mean=, std=) in file.py:function."
        )
    if getattr(network.config, "model_type", "") == "vit_mae":
        _show_every_patch(network)
    return replace(model, provenance=provenance)


def _show_every_patch(network: Any) -> None:
    """A masked autoencoder drops and shuffles patches at random, even in evaluation mode."""
    network.config.mask_ratio = 0.0

    def in_order(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        (pixels,) = args
        n_patches = module.embeddings.position_embeddings.shape[1] - 1
        order = torch.arange(n_patches, device=pixels.device)
        return args, kwargs | {"noise": order.expand(len(pixels), -1)}

    network.register_forward_pre_hook(in_order, with_kwargs=True)


def _origin(name: str, config: Any) -> str:
    folder = Path(_place(name))
    if folder.is_dir():
        return f"the {config.model_type} in the folder {folder.resolve().name}, {library('transformers')}"
    revision = hub_client.revision(name) or "unknown"
    return f"{name} from the Hugging Face Hub, revision {revision}, {library('transformers')}"


def _require_every_weight(network: Any, loading: dict[str, Any], name: str) -> None:
    """transformers draws at random what a checkpoint lacks, and drops what it has no place for."""
    missing = set(loading["missing_keys"])
    pooler = {key for key in network.state_dict() if key.startswith("pooler.")}
    if pooler and pooler <= missing:
        # A classifier's checkpoint has none. The network then runs without it.
        network.pooler = None
        missing -= pooler
    faults = {
        "lacks": sorted(key for key in missing if not key.endswith(_FOR_PRETRAINING)),
        "has another shape for": sorted(key for key, *_ in loading["mismatched_keys"]),
        "has no place in the network for": _dropped(network, loading["unexpected_keys"]),
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(
                f"The checkpoint of hf:{name} {fault} {some(keys, 3)}, so the network would not be "
                "the one that was trained. Check that config.json belongs to these weights."
            )


def _dropped(network: Any, unused: list[str]) -> list[str]:
    """Those of the checkpoint's unused weights that belong to the body, and not to a task's head."""

    def layer_of(key: str) -> str:
        owner = key.removeprefix(f"{network.base_model_prefix}.").rpartition(".")[0]
        return re.sub(r"\d+", "#", owner)

    layers = {layer_of(key) for key in network.state_dict()} - {""}
    return sorted(
        key for key in unused if layer_of(key) in layers and not key.endswith(_FOR_PRETRAINING)
    )


@contextlib.contextmanager
def _failing_as(name: str) -> Iterator[None]:
    try:
        with hub_client.reaching_hub():
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"hf:{name} could not be loaded ({first_line(error)}).") from error


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without the library's progress bar, or its report on heads that we leave out on purpose."""
    logging = import_extra("transformers").utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
