"""Decoders as Optimum and onnxruntime-genai export them, whose cache goes in and comes out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text
from rlx_studio.ir.types import Array
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.tokenizer import Tokenizer, build_tokenizer
from rlx_studio.models.readers.onnx.storage import OnnxFile

CACHE_SWITCH = "use_cache_branch"
"""The input with which a merged decoder is told that there is a past."""

_PAST, _PRESENT = "past_key_values", "present"
_OTHERS = ("input_ids", "attention_mask", "position_ids", CACHE_SWITCH)


def is_decoder(graph: onnx.GraphProto, ports: Collection[str]) -> bool:
    outputs = {x.name for x in graph.output}
    pasts = [x for x in ports if x.startswith(_PAST) and x.replace(_PAST, _PRESENT) in outputs]
    if not pasts or "input_ids" not in ports or "logits" not in outputs:
        return False
    for name in (x for x in ports if x not in (*pasts, *_OTHERS)):
        raise StudioError(f"generating has no values for the input {name!r}")
    return True


class Cache:
    """Padded to a fixed length where the file allows, so that one program decodes every token.

    GroupQueryAttention writes into a cache that is padded at its end. Other attention appends,
    so its cache is padded at the start, which needs a mask and positions among the inputs.
    """

    def __init__(self, graph: onnx.GraphProto, step: Mapping[str, Array], tokens: int) -> None:
        """`step` has the inputs of a decode step, which show the caches' heads and widths."""
        self._ports, self._seen = step.keys(), 0
        self._pasts = {x: y[..., :0, :] for x, y in step.items() if x.startswith(_PAST)}
        self._padding: Literal["before", "after"] | None = None
        if "attention_mask" in step:
            if any(x.op_type == "GroupQueryAttention" for x in graph.node):
                self._padding = "after"
            elif "position_ids" in step:
                self._padding = "before"
        self._rows = tokens if self._padding == "after" else tokens - 1

    def inputs(self, tokens: Sequence[int]) -> dict[str, Array]:
        seen, total = self._seen, self._seen + len(tokens)
        spare = self._rows - seen if seen and self._padding else 0
        at_end = self._padding == "after"
        widths = (0, spare) if at_end else (spare, 0)
        mask = np.pad(np.ones(total, np.int64), (0, max(spare - 1, 0)) if at_end else widths)
        others = [[tokens], [mask], [np.arange(seen, total)], [seen > 0]]
        given = {x: np.array(y) for x, y in zip(_OTHERS, others, strict=True) if x in self._ports}
        self._seen = total
        return given | {
            name: np.pad(x, [*[(0, 0)] * (x.ndim - 2), widths, (0, 0)])
            for name, x in self._pasts.items()
        }

    def keep(self, outputs: Mapping[str, Array]) -> None:
        rows = slice(self._seen) if self._padding == "after" else slice(-self._seen, None)
        self._pasts = {x: outputs[x.replace(_PAST, _PRESENT)][..., rows, :] for x in self._pasts}


def tokenizer(model: OnnxFile) -> Tokenizer | None:
    file = model.repository.fetch_optional("tokenizer.json")
    return build_tokenizer(parse_json(read_text(file), file), file) if file else None


def stop_tokens(model: OnnxFile) -> frozenset[int]:
    files = map(model.repository.fetch_optional, ("config.json", "generation_config.json"))
    configs = [Config.read(file) for file in files if file]
    if file := model.repository.find("genai_config.json"):
        configs.append(Config.of(Config.read(file).values.get("model", {}), str(file), ""))
    return frozenset(token for config in configs for token in config.items("eos_token_id", int))
