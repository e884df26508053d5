"""`generate` on decoders whose cache goes in and comes out, against a loop over ONNX Runtime."""

import json

import numpy as np
import pytest

from rlx_studio import StudioError
from support.onnx_text import noise, opened, runtime, write
from support.readers import LETTERS, add_tokenizer, token_ids

PROMPT, STEPS = "the quay", 9
PAST = {x: f'"past_key_values.0.{x}"' for x in ("key", "value")}
PRESENT = '"present.0.key", "present.0.value"'
PORTS = "int64[batch, sequence_length] input_ids, int64[batch, total_length] attention_mask, "
PORTS += ", ".join(f"float[batch, 1, past_length, 16] {name}" for name in PAST.values())
STORED = {x: noise(16, 16) / 2 for x in ("wq", "wk", "wv")}
STORED |= {"words": noise(len(LETTERS), 16), "head": noise(16, len(LETTERS))}
STORED |= {"places": noise(32, 16), "cos": np.cos(ANGLES := noise(32, 8)), "sin": np.sin(ANGLES)}
STORED |= {"one": np.array([1]), "second": np.int64(1)}

PROJECTED = "q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)"
WORDS = f"x = Gather(words, input_ids) {PROJECTED}"
PLACED = f"w = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(w, p) {PROJECTED}"
APPENDING = """mask = Cast<to = 6>(attention_mask) {} =
    ms.MultiHeadAttention<num_heads = 1, unidirectional = 1>(q, k, v, , mask, , {})"""
CACHED = APPENDING.format(f"y, {PRESENT}", ", ".join(PAST.values()))
HEAD = "h = Add(x, y) logits = MatMul(h, head)"
POSITIONS = ", int64[batch, sequence_length] position_ids"

LAYOUTS = {
    "optimum": (f"{PLACED} {CACHED} {HEAD}", POSITIONS),
    "optimum with no positions": (f"{WORDS} {CACHED} {HEAD}", ""),
    "optimum merged": (
        f"""{PLACED} y, {PRESENT} = If(use_cache_branch)<
        then_branch = later () => (a, b, c) {{
            {APPENDING.format("a, b, c", ", ".join(PAST.values()))} }},
        else_branch = first () => (d, e, f) {{ {APPENDING.format("d, e, f", ",")} }}> {HEAD}""",
        f"{POSITIONS}, bool[1] use_cache_branch",
    ),
    "genai": (
        f"""{WORDS} count = ReduceSum(attention_mask, one) fewer = Sub(count, one)
        last = Cast<to = 6>(fewer) size = Shape(attention_mask) n = Gather(size, second)
        total = Cast<to = 6>(n)
        y, {PRESENT} = ms.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, do_rotary = 1>
            (q, k, v, {", ".join(PAST.values())}, last, total, cos, sin) {HEAD}""",
        "",
    ),
}


def decoder(folder, layout, others=""):
    body, ports = LAYOUTS[layout]
    ports = (PORTS.replace("16]", "kv_cache_dim]") if layout == "genai" else PORTS) + ports
    return write(folder / "model.onnx", body, ports + others, STORED, f"logits, {PRESENT}")


def greedy(path):
    oracle, tokens, seen = runtime(path), token_ids(PROMPT).tolist(), 0
    cache = [np.empty((1, 1, 0, 16), np.float32)] * 2
    for _ in range(STEPS):
        inputs = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
            "use_cache_branch": np.array([seen > 0]),
            **{name.strip('"'): x for name, x in zip(PAST.values(), cache, strict=True)},
        }
        logits, *cache = oracle.run(None, {x.name: inputs[x.name] for x in oracle.get_inputs()})
        seen, tokens = len(tokens), [*tokens, int(logits[0, -1].argmax())]
    return tokens[-STEPS:]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_continues_as_onnx_runtime_does(tmp_path, layout):
    expected = greedy(path := decoder(tmp_path, layout))
    assert len(set(expected)) > 2
    assert opened(path).generate(token_ids(PROMPT).tolist(), STEPS).tokens == expected


def test_a_folder_brings_its_tokenizer_and_its_end_token(tmp_path):
    expected = greedy(decoder(add_tokenizer(tmp_path), "genai"))
    end = next(token for token in expected if token != expected[0])
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"eos_token_id": end}}))
    made = opened(tmp_path).generate(PROMPT, STEPS)
    assert made.tokens == expected[: expected.index(end) + 1]
    assert made.text.startswith(LETTERS[expected[0]])


def test_positions_beyond_the_rotary_tables(tmp_path):
    session = opened(decoder(tmp_path, "genai"))
    assert session.workload.seq == 32
    with pytest.raises(StudioError, match="angles for 32 positions, not 33"):
        session.generate([1] * 33)


def test_an_input_that_generating_cannot_give(tmp_path):
    path = decoder(tmp_path, "optimum", ", float[batch, 4] style")
    with pytest.raises(StudioError, match="no values for the input 'style'"):
        opened(path).generate([1])
