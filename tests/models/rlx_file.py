"""Writes graphs in the JSON forms of upstream RLX."""

import json

import numpy as np

BATCH, SEQ, ROWS, PAST = ({"Dynamic": symbol} for symbol in range(4))


class RlxFile:
    def __init__(self):
        self.nodes = []

    def block(self, op, inputs, dims, dtype="F32", label=None):
        dims = [{"Static": dim} if isinstance(dim, int) else dim for dim in dims]
        node = {"id": len(self.nodes), "op": op, "inputs": inputs, "name": label}
        self.nodes.append(node | {"shape": {"dims": dims, "dtype": dtype}})
        return node["id"]

    def op(self, op, inputs, dims, dtype="F32", label=None):
        return self.block({"Mir": op}, inputs, dims, dtype, label)

    def input(self, name, *dims):
        return self.block({"Input": {"name": name}}, [], dims)

    def param(self, name, *dims, dtype="F32"):
        return self.block({"Param": {"name": name}}, [], dims, dtype)

    def constant(self, values, dtype="F32"):
        data = list(values.tobytes())
        return self.block({"Constant": {"data": data}}, [], np.shape(values), dtype)

    def write(self, path, *outputs, form="hir", policy="Direct"):
        graph = {"name": "ours", "nodes": self.nodes, "outputs": outputs or [len(self.nodes) - 1]}
        if form == "hir":
            graph["fusion_policy"] = policy
        else:
            graph["nodes"] = [_lowered(node) for node in self.nodes]
        path.write_text(json.dumps({"mir": {"inner": graph}} if form == "lir" else graph))
        return path


def _lowered(node):
    origin = {"hir": node["id"], "label": node["name"], "pass": None}
    return node | {"op": node["op"].get("Mir", node["op"]), "name": None, "origin": origin}


def llama(layers=2, batch=1, seq=5, positions=16):
    """Of decoder blocks: 16 wide, with 4 heads over 2 key heads, and 30 tokens."""
    file, rows = RlxFile(), [batch, seq, 16]
    ids = file.input("ids", batch, seq)
    tables = [file.param(f"rope.{name}", positions, 2) for name in ("cos", "sin")]
    zero, table = file.param("zero_beta", 16), file.param("model.embed_tokens.weight", 30, 16)
    x = file.op({"Gather": {"axis": 0}}, [table, ids], rows)
    heads = {"num_heads": 4, "head_dim": 4, "num_kv_heads": 2, "eps": 1e-5, "mask": "Causal"}
    shapes = {"input_layernorm": [16], "self_attn.q_proj": [16, 16], "self_attn.k_proj": [16, 8]}
    shapes |= {"self_attn.v_proj": [16, 8], "self_attn.o_proj": [16, 16]}
    shapes |= {"post_attention_layernorm": [16], "mlp.gate_proj": [16, 24]}
    shapes |= {"mlp.up_proj": [16, 24], "mlp.down_proj": [24, 16]}
    for layer in range(layers):
        w = [file.param(f"model.layers.{layer}.{key}.weight", *shapes[key]) for key in shapes]
        operands = [x, w[0], zero, *w[1:6], zero, *w[6:], *tables]
        x = file.block({"LlamaDecoderBlock": heads}, operands, rows, label=f"layer{layer}")
    gain = file.param("model.norm.weight", 16)
    x = file.op({"RmsNorm": {"axis": -1, "eps": 1e-5}}, [x, gain, zero], rows)
    file.op("MatMul", [x, file.param("lm_head.weight", 16, 30)], [batch, seq, 30])
    return file
