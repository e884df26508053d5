"""Upstream's ops in plain NumPy, with weights `[in, out]` and heads packed in the last axis."""

import math

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def rms(x, gamma, beta=0.0):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * gamma + beta


def layer_norm(x, gamma, beta):
    return rms(x - x.mean(-1, keepdims=True), gamma, beta)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def rope(x, cos, sin, head_dim=4, n_rot=4, neighbours=False):
    out = x.copy()
    for s, head, i in np.ndindex(x.shape[1], x.shape[2] // head_dim, n_rot // 2):
        pair = (2 * i, 2 * i + 1) if neighbours else (i, i + n_rot // 2)
        a, b = (head * head_dim + place for place in pair)
        out[:, s, a] = x[:, s, a] * cos[s, i] - x[:, s, b] * sin[s, i]
        out[:, s, b] = x[:, s, b] * cos[s, i] + x[:, s, a] * sin[s, i]
    return out


def attention(q, k, v, adjust=lambda scores: scores, scale=0.5):
    """Heads are 4 wide. `adjust` is given the scaled scores `[B, heads, Sq, Sk]`."""
    queries, k, v = (x.reshape(*x.shape[:2], -1, 4) for x in (q, k, v))
    k, v = (np.repeat(x, queries.shape[2] // x.shape[2], axis=2) for x in (k, v))
    weights = softmax(adjust(np.einsum("bqhd,bkhd->bhqk", queries, k) * scale))
    return np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(q.shape)


def causal(scores, window=math.inf):
    queries, keys = scores.shape[-2:]
    behind = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    return np.where((behind >= 0) & (behind <= window), scores, -np.inf)


def decoder_block(x, g1, b1, q, k, v, o, g2, b2, gate, up, down, cos, sin):
    n = rms(x, g1, b1)
    h = x + attention(rope(n @ q, cos, sin), rope(n @ k, cos, sin), n @ v, causal) @ o
    m = rms(h, g2, b2)
    return h + (silu(m @ gate) * (m @ up)) @ down


def mtp_head(hidden, ids, cos, sin, last, table, *w):
    batch, seq, _ = hidden.shape
    x = np.concatenate([rms(table[ids.astype(int)], *w[2:4]), rms(hidden, *w[:2])], -1) @ w[4]
    n = rms(x, *w[5:7])
    q, gates = np.split((n @ w[7]).reshape(batch, seq, -1, 8), 2, -1)
    q, k = rms(q, *w[10:12]), rms((n @ w[8]).reshape(batch, seq, -1, 4), *w[12:14])
    q, k = (rope(heads.reshape(batch, seq, -1), cos, sin, n_rot=2) for heads in (q, k))
    x = x + (attention(q, k, n @ w[9], causal) * sigmoid(gates).reshape(q.shape)) @ w[14]
    m = rms(x, *w[15:17])
    x = x + (silu(m @ w[17]) * (m @ w[18])) @ w[19]
    return rms(x[np.arange(batch), last.astype(int)][:, None], *w[20:22]) @ w[22]


def delta_net(q, k, v, g, beta, state=None):
    out, n = np.zeros_like(v), q.shape[-1]
    for b, h in np.ndindex(q.shape[0], q.shape[2]):
        memory = np.zeros((n, n)) if state is None else state[b, h]
        for t in range(q.shape[1]):
            memory = memory * np.exp(g[b, t, h])
            delta = beta[b, t, h] * (v[b, t, h] - k[b, t, h] @ memory)
            memory = memory + np.outer(k[b, t, h], delta)
            out[b, t, h] = q[b, t, h] @ memory / math.sqrt(n)
    return out


def depthwise(x, w, before):
    padded = np.concatenate([before, x], 1)
    return sum(padded[:, i : i + x.shape[1]] * w[:, 0, 0, i] for i in range(w.shape[-1]))


def conv(x, w):
    """Stride 2, and one zero all round."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("bcyxij,ocij->boyx", patches[:, :, ::2, ::2], w)
