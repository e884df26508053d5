"""A profile's mix as options of llama.cpp's `llama-quantize`, and what those cannot say."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rlx_studio.limits import LAYERS
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import WeightStorage, spell

BASE_TYPE = "Q8_0"
"""The type to give after the two files. It mixes nothing in, so it needs no `--pure`."""

_IN_LAYERS = {
    **{f"self_attn/{x}_proj": f"attn_{x}" for x in "qkv"},
    "self_attn/o_proj": "attn_output",
    **{f"mlp/{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}
_ENDS = {"lm_head": "--output-tensor-type", "embed": "--token-embedding-type"}
_ELSEWHERE = "storage.activations", "arithmetic.matmul", "precision.mixed", "precision.compute"


class QuantizeOptions(NamedTuple):
    options: tuple[str, ...]
    not_reproduced: tuple[str, ...]


def quantize_options(profile: CompileProfile) -> QuantizeOptions:
    """It needs no model: the patterns are tried on the names of a dense decoder's weights."""
    numbers = (int(x) for each in profile.mix.formats for x in re.findall(r"\d{1,4}", each.pattern))
    layers = range(min(max([128, *(x + 2 for x in numbers)]), LAYERS.most))
    ends = {name: _format(profile, name) for name in _ENDS}
    options = [word for name, x in ends.items() if x for word in (_ENDS[name], _type(x))]
    used = set(ends.values())
    for role, tensor in _IN_LAYERS.items():
        by_format = defaultdict[WeightStorage | None, list[int]](list)
        for layer in layers:
            by_format[_format(profile, f"layer{layer}/{role}")].append(layer)
        used |= set(by_format)
        usual = max(by_format, key=lambda format: len(by_format[format]))
        others = sorted(set(layers) - set(by_format[usual]))
        for format, own in by_format.items():
            rest = rf"(?!{_any_of(others)}\.)\d+" if others else r"\d+"
            which = rest if format == usual else _any_of(own)
            options += ["--tensor-type", rf"blk\.{which}\.{tensor}\.weight={_type(format)}"]
    names = [*_ENDS, *(f"layer{layer}/{role}" for role in _IN_LAYERS for layer in layers)]
    gaps = [*_of_formats(profile, names, used), *_of_ends(ends), *_of_settings(profile)]
    return QuantizeOptions(tuple(options), tuple(gaps))


def _format(profile: CompileProfile, name: str) -> WeightStorage | None:
    """None for an embedding table that no pattern names, which `storage.weights` does not reach."""
    matching = (x.format for x in reversed(profile.mix.formats) if x.matches(name))
    return next(matching, None if name == "embed" else profile.storage.weights)


def _type(format: WeightStorage | None) -> str:
    return "f16" if format == "as_loaded" else str(format)


def _any_of(layers: list[int]) -> str:
    return f"({'|'.join(map(str, layers))})"


def _of_formats(
    profile: CompileProfile, names: list[str], used: set[WeightStorage | None]
) -> Iterator[str]:
    if foreign := [x.pattern for x in profile.mix.formats if not x.matches(*names)]:
        listed = ", ".join(foreign[:3]) + (f" and {len(foreign) - 3} more" if foreign[3:] else "")
        yield f"{listed}: only the weights of a dense decoder have options."
    yield f"Any other matrix, such as an expert's, becomes {BASE_TYPE}."
    if "as_loaded" in used:
        yield "as_loaded: these matrices become F16."
    if any(x and x.endswith("_k") for x in used):
        yield (
            "The K formats: it fits their scales its own way, and picks a format of its own for"
            " rows that are not a multiple of 256."
        )
    if profile.storage.scales == "fitted":
        yield (
            "storage.scales = fitted, and [studio.mix.importance]: it takes scales from each"
            " block's range, so its KL is higher. Its --imatrix is the nearest thing."
        )


def _of_ends(ends: dict[str, WeightStorage | None]) -> Iterator[str]:
    if ends["embed"] is None:
        yield f"An embedding table that is not tied to the head becomes {BASE_TYPE}."
    elif ends["embed"] != ends["lm_head"]:
        yield "If the head is tied to the embedding table, both get the table's type."


def _of_settings(profile: CompileProfile) -> Iterator[str]:
    for key in _ELSEWHERE:
        if profile.get(key) != CompileProfile().get(key):
            yield f"{key} = {spell(profile.get(key))}: a GGUF file does not say how to compute."
    if profile.is_on("kv_cache_quant", "decode"):
        yield "KvCacheQuant: the nearest is to run llama.cpp with -ctk q8_0 -ctv q8_0."
