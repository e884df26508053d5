"""PyTorch, as the reference in eager f32, and as a contender: in f16, compiled, and replayed as a
CUDA graph, with its input and output in pinned memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch.nn import functional

from benchmarks.serving.contender import SECONDS, NoTimeError, Result, Timing, checked_error
from benchmarks.serving.llama_file import EPSILON, ROPE_BASE
from benchmarks.serving.workloads import F16_ERROR, LLAMA, MINILM, PYTORCH, RESNET, Workload
from benchmarks.sustained import sustained_ms

Forward = Callable[[Any], Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def prepare(workload: Workload, folder: Path) -> Timing | None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    build = (_encoder if workload.model in (MINILM, RESNET) else _llama)(workload, folder)
    (given,) = (torch.from_numpy(x).to(DEVICE) for x in workload.inputs().values())
    expected = build(torch.float32, lambda x: x)(given).cpu().numpy()
    np.save(workload.reference_file(folder), expected)
    torch.cuda.empty_cache()  # Every contender is on the card at once.
    if PYTORCH not in workload.peers:
        return None
    if DEVICE == "cpu":
        raise NoTimeError("it has no CUDA device")
    if given.is_floating_point():
        given = given.to(torch.float16, memory_format=torch.channels_last)
    step = _replayed(build(torch.float16, lambda x: torch.compile(x, dynamic=False)), given)
    return lambda: Result(
        sustained_ms(step, SECONDS), checked_error(step().float().numpy(), expected, F16_ERROR)
    )


def _replayed(forward: Forward, given: Any) -> Callable[[], Any]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward(given)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = forward(given)
    source = given.cpu().pin_memory()
    host = torch.empty(output.shape, dtype=output.dtype, pin_memory=True)

    def step(_: object = forward) -> Any:  # The graph does not keep the weights alive by itself.
        given.copy_(source, non_blocking=True)
        graph.replay()
        return host.copy_(output)

    return step


def _encoder(workload: Workload, folder: Path) -> Callable[[Any, Any], Forward]:
    import transformers

    def build(dtype: Any, compiler: Any) -> Forward:
        kind: Any = transformers.BertModel
        if workload.model == RESNET:
            kind = transformers.ResNetForImageClassification
        model = kind.from_pretrained(folder / workload.model).to(DEVICE, dtype).eval()
        compiled = compiler(model.to(memory_format=torch.channels_last))
        return lambda x: compiled(x)[0]

    return build


def _llama(workload: Workload, folder: Path) -> Callable[[Any, Any], Forward]:
    weights = {
        x.name.removesuffix(".weight"): torch.tensor(
            gguf.dequantize(x.data, x.tensor_type), device=DEVICE
        )
        for x in gguf.GGUFReader(folder / workload.model).tensors
    }
    caches = torch.from_numpy(workload.caches()).to(DEVICE)
    keys, values = (
        x.unflatten(-1, (-1, LLAMA.head)).transpose(1, 2) for x in (_halved(caches[0]), caches[1])
    )
    positions = workload.past + np.arange(workload.tokens)
    angles = np.outer(positions, ROPE_BASE ** -(np.arange(0, LLAMA.head, 2) / LLAMA.head))

    def layer(number: int) -> list[Any]:
        names = "attn_norm", "attn_q", "attn_k", "attn_v", "attn_output"
        norm, q, k, v, output = (weights[f"blk.{number}.{x}"] for x in names)
        ffn = (weights[f"blk.{number}.ffn_{x}"] for x in ("norm", "gate", "up", "down"))
        ffn_norm, gate, up, down = ffn
        qkv = torch.cat([_halved(q.T).T, _halved(k.T).T, v])
        return [keys, values, norm, qkv, output, ffn_norm, torch.cat([gate, up]), down]

    def build(dtype: Any, compiler: Any) -> Forward:
        def own(x: Any) -> Any:
            return x.to(DEVICE, dtype, copy=True, memory_format=torch.contiguous_format)

        layers = [list(map(own, layer(number))) for number in range(LLAMA.layers)]
        table, gain = own(weights["token_embd"]), own(weights["output_norm"])
        cos, sin = (own(torch.from_numpy(turn(angles))) for turn in (np.cos, np.sin))
        compiled = compiler(_layer)

        def forward(tokens: Any) -> Any:
            x = table[tokens]
            for tensors in layers:
                x = compiled(x, cos, sin, *tensors)
            return functional.linear(_norm(x[:, -1], gain), table)

        return forward

    return build


def _halved(x: Any) -> Any:
    """GGUF rotates adjacent pairs of a head, and PyTorch's models its two halves."""
    return x.unflatten(-1, (-1, LLAMA.head // 2, 2)).transpose(-1, -2).flatten(-3)


def _norm(x: Any, gain: Any) -> Any:
    return functional.rms_norm(x, [LLAMA.width], gain, EPSILON)


def _layer(x: Any, cos: Any, sin: Any, keys: Any, values: Any, *weights: Any) -> Any:
    def rotated(heads: Any) -> Any:
        low, high = heads.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    (norm, qkv, output, ffn_norm, gate_up, down), (batch, tokens, _) = weights, x.shape
    heads = functional.linear(_norm(x, norm), qkv).view(batch, tokens, -1, LLAMA.head)
    q, k, v = heads.transpose(1, 2).split([LLAMA.heads, LLAMA.kv_heads, LLAMA.kv_heads], 1)
    keys[:, :, -tokens:], values[:, :, -tokens:] = rotated(k), v
    mixed = functional.scaled_dot_product_attention(
        rotated(q), keys, values, is_causal=tokens > 1, enable_gqa=True
    )
    x = x + functional.linear(mixed.transpose(1, 2).reshape(x.shape), output)
    gate, up = functional.linear(_norm(x, ffn_norm), gate_up).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, down)
