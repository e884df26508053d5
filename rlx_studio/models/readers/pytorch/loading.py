"""Building a checkpoint's module with transformers or timm.

The libraries get a parsed config and tensors from safetensors files, and never the repository, so
they have no code of its own to run and no pickle to load.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file

from rlx_studio.models.readers.pytorch.ports import Port, image_port, transformers_ports

Forward = Callable[..., dict[str, torch.Tensor]]


class Loaded(NamedTuple):
    module: torch.nn.Module
    """Its `forward` is replaced, where a wrapper would add a scope to every name."""
    ports: dict[str, Port]
    missing: set[str]
    """The weights that the checkpoint lacks."""


def from_timm(config: Mapping[str, Any], files: Sequence[Path]) -> Loaded:
    import timm

    options = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    options |= config.get("model_args", {})
    module = timm.model_entrypoint(config["architecture"])(pretrained=False, **options)
    missing = module.load_state_dict(_tensors(files), strict=False).missing_keys if files else ()
    trained = config["pretrained_cfg"]
    pixels = image_port(trained["input_size"], any_size=not trained.get("fixed_input_size"))
    module.forward = _with_named_logits(module)
    return Loaded(module, {"pixel_values": pixels}, set(missing))


def from_transformers(values: Mapping[str, Any], files: Sequence[Path]) -> Loaded:
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(dict(values))
    named = (config.architectures or [None])[0]
    kind = getattr(transformers, named) if named else transformers.MODEL_MAPPING[type(config)]
    # Left to the config, these could name kernels on the hub. Eager experts cannot be traced.
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    options["experts_implementation"] = (
        "batched_mm" if kind._can_set_experts_implementation() else "eager"
    )
    if files:
        module, report = kind.from_pretrained(
            None, config=config, state_dict=_tensors(files), output_loading_info=True, **options
        )
    else:
        module, report = kind._from_config(config, **options), {"missing_keys": ()}
    picks_a_token = config.is_encoder_decoder and hasattr(module, "classification_head")
    ports = transformers_ports(module, config.is_encoder_decoder and not picks_a_token)
    is_like_bart = picks_a_token and hasattr(module, "model")
    module.forward = _at_last_end_token(module) if is_like_bart else _uncached(module)
    return Loaded(module, ports, set(report["missing_keys"]))


def _tensors(files: Sequence[Path]) -> dict[str, torch.Tensor]:
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def _with_named_logits(module: Any) -> Forward:
    """With the names that transformers gives to an image classifier's input and output."""
    own = module.forward
    return lambda pixel_values: {"logits": own(pixel_values)}


def _uncached(module: Any) -> Forward:
    own = module.forward
    options = {"use_cache": False} if "use_cache" in inspect.signature(own).parameters else {}

    def forward(**inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = own(**inputs, **options, return_dict=True)
        return {name: x for name, x in outputs.items() if torch.is_tensor(x)}

    return forward


def _at_last_end_token(module: Any) -> Forward:
    """BART's classifier, which reads the last end token of each row.

    transformers selects that by a boolean mask, whose result has a data-dependent shape.
    """

    def forward(input_ids: torch.Tensor, **others: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = module.model(input_ids, **others, use_cache=False, return_dict=True)
        hidden = outputs.last_hidden_state
        ends = (input_ids == module.config.eos_token_id) * torch.arange(input_ids.shape[1])
        last = ends.argmax(1).reshape(-1, 1, 1).expand(-1, 1, hidden.shape[-1])
        logits = module.classification_head(hidden.gather(1, last).squeeze(1))
        return {"logits": logits, "encoder_last_hidden_state": outputs.encoder_last_hidden_state}

    return forward
