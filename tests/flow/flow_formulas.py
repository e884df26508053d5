"""The blocks' formulas in plain NumPy. A formula draws each weight as it first names it."""

import math

import numpy as np

EPS = 0.1
FREQUENCIES = np.array([1, 0.1])
HEAD_DIM = 4


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def gelu_approx(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def rope(x, first=0):
    """As complex numbers: a head's first half is the real part, and its second the imaginary."""
    heads = x.reshape(*x.shape[:2], -1, 2, HEAD_DIM // 2)
    angles = np.outer(first + np.arange(x.shape[1]), FREQUENCIES)[:, None]
    turned = (heads[..., 0, :] + 1j * heads[..., 1, :]) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], axis=-2).reshape(x.shape)


def everything(row, query, key):
    return True


def causal(row, query, key):
    return key <= query


def where(mask):
    return lambda row, query, key: mask[row, key] >= 0.5


def attend(q, k, v, sees=everything, scale=HEAD_DIM**-0.5, softcap=None, bias=None):
    q, k, v = (x.reshape(*x.shape[:2], -1, HEAD_DIM) for x in (q, k, v))
    group, mixed = q.shape[2] // k.shape[2], np.zeros(q.shape)
    for row, query, head in np.ndindex(q.shape[:3]):
        keys = [key for key in range(k.shape[1]) if sees(row, query, key)]
        scores = k[row, keys, head // group] @ q[row, query, head] * scale
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        weights = np.exp(scores if bias is None else scores + bias[row, head, query])
        mixed[row, query, head] = weights / weights.sum() @ v[row, keys, head // group]
    return mixed.reshape(*q.shape[:2], -1)


def delta_rule(q, k, v, g, beta, start):
    rows, memories = np.zeros(v.shape), start.copy()
    for row, token, head in np.ndindex(g.shape):
        at = row, token, head
        memory = memories[row, head] * math.exp(g[at])
        memories[row, head] = memory + np.outer(k[at], beta[at] * (v[at] - k[at] @ memory))
        rows[at] = q[at] @ memories[row, head] / math.sqrt(q.shape[-1])
    return rows, memories


class Formulas:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.weights = {}

    def draw(self, *shape):
        return self.random.standard_normal(shape, np.float32).astype(float)

    def weight(self, key, *shape):
        return self.weights.setdefault(key, self.draw(*shape) / 2)

    def dense(self, x, key, width, bias=True):
        y = x @ self.weight(f"{key}.weight", width, x.shape[-1]).T
        return y + self.weight(f"{key}.bias", width) if bias else y

    def rms(self, x, key):
        gain = self.weight(f"{key}.weight", x.shape[-1])
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + EPS) * gain

    def ln(self, x, key):
        gain, shift = (self.weight(f"{key}.{part}", x.shape[-1]) for part in ("weight", "bias"))
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPS)
        return standard * gain + shift

    def swiglu(self, x, prefix):
        gate, up = (self.dense(x, f"{prefix}.{part}_proj", 9, False) for part in ("gate", "up"))
        return self.dense(silu(gate) * up, f"{prefix}.down_proj", x.shape[-1], False)

    def gelu_ffn(self, x, prefix):
        inner = gelu(self.dense(x, f"{prefix}.intermediate.dense", 9))
        return self.dense(inner, f"{prefix}.output.dense", x.shape[-1])

    def qkv(self, x, prefix, first=0):
        """Four query heads, and two for keys and values."""
        q, k, v = (
            self.dense(x, f"{prefix}.self_attn.{part}_proj", heads * HEAD_DIM, False)
            for part, heads in zip("qkv", (4, 2, 2), strict=True)
        )
        return rope(q, first), rope(k, first), v

    def llama(self, x, index, sees=causal, past=None):
        """The layer's result, and all its keys and values."""
        prefix = f"model.layers.{index}"
        normed = self.rms(x, f"{prefix}.input_layernorm")
        q, k, v = self.qkv(normed, prefix, past[0].shape[1] if past else 0)
        if past:
            k, v = np.concatenate([past[0], k], 1), np.concatenate([past[1], v], 1)
        h = x + self.dense(attend(q, k, v, sees), f"{prefix}.self_attn.o_proj", x.shape[-1], False)
        normed = self.rms(h, f"{prefix}.post_attention_layernorm")
        return h + self.swiglu(normed, f"{prefix}.mlp"), k, v

    def bert(self, x, prefix, qkv_keys, mask):
        width = x.shape[-1]
        q, k, v = (self.dense(x, f"{prefix}.attention.{key}", width) for key in qkv_keys)
        mixed = self.dense(attend(q, k, v, where(mask)), f"{prefix}.attention.output.dense", width)
        h = self.ln(mixed + x, f"{prefix}.attention.output.LayerNorm")
        return self.ln(self.gelu_ffn(h, prefix) + h, f"{prefix}.output.LayerNorm")

    def nomic(self, x, prefix, mask):
        width = x.shape[-1]
        q, k, v = np.split(self.dense(x, f"{prefix}.attn.Wqkv", 3 * width, False), 3, -1)
        mixed = attend(rope(q), rope(k), v, where(mask))
        h = self.dense(mixed, f"{prefix}.attn.out_proj", width, False) + x
        h = self.ln(h, f"{prefix}.norm1")
        fc11, fc12 = (self.dense(h, f"{prefix}.mlp.{key}", 9, False) for key in ("fc11", "fc12"))
        fed = self.dense(fc11 * silu(fc12), f"{prefix}.mlp.fc2", width, False)
        return self.ln(fed + h, f"{prefix}.norm2")

    def patches(self, x, prefix, qkv_key, out_key):
        width = x.shape[-1]
        qkv = self.dense(self.ln(x, f"{prefix}.norm1"), f"{prefix}.attn.{qkv_key}", 3 * width)
        return self.dense(attend(*np.split(qkv, 3, -1)), f"{prefix}.attn.{out_key}", width)

    def dinov2(self, x, prefix):
        first, second = (self.weight(f"{prefix}.ls{n}.gamma", x.shape[-1]) for n in (1, 2))
        h = x + first * self.patches(x, prefix, "qkv", "proj")
        inner = gelu_approx(self.dense(self.ln(h, f"{prefix}.norm2"), f"{prefix}.mlp.fc1", 9))
        return h + second * self.dense(inner, f"{prefix}.mlp.fc2", x.shape[-1])

    def vision(self, x, prefix):
        h = x + self.patches(x, prefix, "Wqkv", "out_proj")
        normed = self.ln(h, f"{prefix}.norm2")
        fc11, fc12 = (self.dense(normed, f"{prefix}.mlp.{key}", 9) for key in ("fc11", "fc12"))
        inner = self.ln(fc11 * silu(fc12), f"{prefix}.mlp.norm")
        return h + self.dense(inner, f"{prefix}.mlp.fc2", x.shape[-1])
