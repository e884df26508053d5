"""Small models, one for each reader that takes names from a file, with every name the same."""

import json

import numpy as np
import onnx

SHOWN = "=[b]\"<script>&\\N'"
"""What a spreadsheet, Rich, Textual, HTML, DOT or TOML would act on."""
NAME = f"{SHOWN}\x1b[2J\x9b\u202e\r\n}}"


def assert_is_text(output):
    assert all(line.isprintable() for line in output.replace("\xa0", " ").split("\n")), output


def onnx_file(folder):
    x, w, y, make = f"{NAME}x", f"{NAME}w", f"{NAME}y", onnx.helper
    nodes = [
        make.make_node("MatMul", [x, w], ["a"], f"/{NAME}/{NAME}/MatMul"),
        make.make_node("Exp", ["a"], ["b"], f"/{NAME}/{NAME}2/Exp"),
        make.make_node("Softmax", ["b"], ["c"], f"{NAME}3"),
        make.make_node("Neg", ["c"], [y], f"{NAME}4"),
    ]
    ends = ([make.make_tensor_value_info(end, onnx.TensorProto.FLOAT, [NAME, 4])] for end in (x, y))
    weights = [onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32), w)]
    graph = make.make_graph(nodes, NAME, *ends, weights)
    onnx.save(make.make_model(graph), path := folder / f"{NAME}.onnx")
    return path


def rlx_file(folder):
    """JSON can also spell half of a surrogate pair, which no encoding can write."""
    name, shape = f"{NAME}\ud800", {"dims": [{"Static": 4}] * 2, "dtype": "F32"}
    ops = [
        ({"Input": {"name": f"{name}x"}}, []),
        ({"Param": {"name": f"{name}w"}}, []),
        ("MatMul", [0, 1]),
        ({"Activation": "Exp"}, [2]),
        ({"Softmax": {"axis": -1}}, [3]),
        ({"Activation": "Neg"}, [4]),
    ]
    nodes = [
        {"id": index, "op": op, "inputs": inputs, "shape": shape, "name": f"{name}{index}"}
        for index, (op, inputs) in enumerate(ops)
    ]
    (path := folder / "graph.json").write_text(
        json.dumps({"name": name, "nodes": nodes, "outputs": [5]})
    )
    return path


WRITERS = {"onnx": onnx_file, "rlx": rlx_file}
