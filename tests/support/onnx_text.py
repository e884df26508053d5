"""ONNX files written as text, and what ONNX Runtime computes for them."""

import numpy as np
import onnx
import onnxruntime

from rlx_studio import Session

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def codes(dtype, *shape, most=None):
    span = np.iinfo(dtype)
    low, high = (max(span.min, -most), most) if most else (span.min, span.max)
    return RNG.integers(low, high, shape, dtype, endpoint=True)


def write(path, body, inputs, stored=None, outputs="y", opset=21):
    """`inputs` are arrays, which give the signature, or else its text."""
    if not isinstance(inputs, str):
        inputs = ", ".join(f"{_type(x)}{list(x.shape) or ''} {name}" for name, x in inputs.items())
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    body = body.replace("ms.", "com.microsoft.")
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    for name, values in (stored or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    onnx.save(model, path)
    return path


def runtime(path):
    """It runs each node as the file has it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def opened(path, backend="numpy", **options):
    return Session(path, backend=backend, isolate=False, **options)


def assert_matches_runtime(path, inputs, backend="numpy"):
    """Floats agree to 1e-5 of their largest, and everything else exactly."""
    oracle = runtime(path)
    with opened(path, backend) as session:
        outputs = session.run(inputs)
    for port, expected in zip(oracle.get_outputs(), oracle.run(None, inputs), strict=True):
        slack = 1e-5 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(outputs[port.name], expected, 0, slack, False, strict=True)


def fired(session):
    return [x.class_id for x in session.compile().decisions if x.status == "fired"]


def _type(array):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
