"""The ways in which a draft grows. A move that its opset lacks is unfit, and is passed over."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from rlx_studio.ir.types import Array

from .draft import Draft, Operand, Tensor, UnfitError

Move = Callable[[Draft], object]
_MOVES: list[Move] = []


def grown(seed: int) -> Draft:
    d = Draft(seed)
    size = d.random.randint(3, 14)
    while len(d.results) < size or d.pool[-1] is not d.results[-1]:
        with suppress(UnfitError):
            d.random.choice(_MOVES)(d)
    return d


def _move(weight: int = 1) -> Callable[[Move], Move]:
    def register(move: Move) -> Move:
        _MOVES.extend([move] * weight)
        return move

    return register


def _one(d: Draft, words: str) -> str:
    return d.random.choice(words.split())


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _float(value: float) -> Array:
    return np.array(value, np.float32)


def _axis(d: Draft, rank: int) -> int:
    return d.random.randrange(-rank if d.opset >= 11 else 0, rank)


def _axes(d: Draft, rank: int) -> list[int]:
    chosen = d.random.sample(range(rank), d.random.randint(1, min(rank, 2)))
    return [axis - rank * (d.opset >= 11 and d.chance()) for axis in chosen]


def _flags(d: Draft, *names: str) -> dict[str, Any]:
    return {name: int(d.chance()) for name in names if d.chance(0.7)}


def _on_axes(d: Draft, op: str, x: Tensor, axes: Sequence[int], **options: Any) -> Tensor:
    """The axes are an attribute in older opsets, and an operand in newer ones."""
    if "axes" in onnx.defs.get_schema(op, d.opset).attributes:
        return d.add(op, x, axes=axes, **options)
    return d.add(op, x, _ints(*axes), **options)


@_move(4)
def activation(d: Draft) -> None:
    smooth = """Sigmoid Tanh Erf Exp Sin Cos Atan Softplus Softsign Elu Selu Celu LeakyRelu
        HardSigmoid HardSwish Mish Gelu Relu Reciprocal Sqrt Log"""
    op, x = _one(d, smooth), d.pick("f")
    d.add(op, d.add("Abs", x, rounds=False) if op in ("Sqrt", "Log") else x)


@_move(2)
def step(d: Draft) -> None:
    op = _one(d, "Neg Abs Sign Floor Ceil Round Relu Identity ThresholdedRelu")
    d.add(op, d.exact(), rounds=False)


@_move(7)
def arithmetic(d: Draft) -> None:
    op, x = _one(d, "Add Add Sub Mul Mul Div Max Min Sum Mean PRelu"), d.pick()
    pair = [x, d.beside(x)]
    pair = pair if op == "PRelu" or d.chance() else pair[::-1]
    if op != "Div" or pair[1].values.all():
        d.add(op, *pair)


@_move()
def remainder(d: Draft) -> None:
    x = d.exact()
    if (divisor := d.beside(x, exact=True)).values.all():
        d.add("Mod", x, divisor, rounds=False, fmod=int(x.is_float or d.chance()))


@_move()
def hashed(d: Draft) -> None:
    x = d.pick("i")
    factor, buckets = (np.array(d.random.choice(n), x.values.dtype) for n in _HASHES)
    product = d.add("Mul", x, factor)
    d.add("Mod", d.add(_one(d, "Add Sub"), product, d.beside(x)), buckets)


_HASHES = [31, -1000003, 2**31 - 1], [93, -7, 2**31 - 1]


@_move()
def power(d: Draft) -> None:
    x = d.pick(fits=lambda x: bool(np.abs(x.values).max() < 1000))
    exponents = [2, 3, 0.5, -1, 1, 0] if x.is_float else [0, 1, 2, 3]
    if np.abs(x.values).max() < 1000:  # ONNX Runtime raises integers to a power as doubles.
        d.add("Pow", x, np.array(d.random.choice(exponents), x.values.dtype))


@_move()
def clip(d: Draft) -> None:
    x, bounds = d.pick(), {"min": -1.0, "max": 2.0}
    bounds = {name: bound for name, bound in bounds.items() if d.chance(0.7)}
    if d.opset < 11:
        d.add_many("Clip", 1, x, rounds=False, **bounds)
    else:
        ends = (
            np.array(bounds[n], x.values.dtype) if n in bounds else None for n in ("min", "max")
        )
        d.add("Clip", x, *ends, rounds=False)


@_move(2)
def choose(d: Draft) -> None:
    x = d.exact()
    op = _one(d, "Less Greater Equal LessOrEqual GreaterOrEqual")
    holds = d.add(op, x, d.beside(x, exact=True))
    if d.chance(0.3):
        holds = d.add(_one(d, "And Or Xor"), d.add("Not", holds), d.beside(holds))
    d.add("Where", holds, d.beside(x), d.beside(x), rounds=False)


@_move(2)
def cast(d: Draft) -> None:
    x = d.exact("fib")
    to = _one(d, "INT32 INT64 BOOL" if d.whole else "INT32 INT64 BOOL FLOAT FLOAT FLOAT16 BFLOAT16")
    if "16" not in to:
        if x.is_float and np.abs(x.values).max() >= 2**31:
            raise UnfitError  # The standard leaves this undefined.
        d.add("Cast", x, rounds=False, to=getattr(onnx.TensorProto, to))
    elif to == "FLOAT16" and np.abs(x.values.astype(float)).max() < 6e4:
        half = d.add("Cast", x, rounds=False, to=onnx.TensorProto.FLOAT16)
        d.pool.pop()  # Studio's arithmetic on halves is in f32.
        d.add("Cast", half, rounds=False, to=onnx.TensorProto.FLOAT)
    else:
        d.add("CastLike", d.exact("ib"), d.pick(), rounds=False)


@_move(4)
def reduce(d: Draft) -> None:
    x = d.pick(rank=1)
    kinds = "Sum Sum Mean Max Min L1 SumSquare Prod" + " L2 LogSumExp" * x.is_float
    op = "Reduce" + _one(d, kinds)
    sizes = np.abs(x.values.astype(float))
    bounds = {"Prod": np.log2(sizes + 1).sum(), "SumSquare": np.log2((sizes**2).sum() + 1)}
    if not x.is_float and bounds.get(op[6:], np.log2(sizes.sum() + 1)) >= 31:
        raise UnfitError  # The standard does not say whether these wrap or saturate.
    options = _flags(d, "keepdims") | {"rounds": op[6:] not in ("Max", "Min")}
    if d.chance(0.15):
        d.add(op, x, **options)
    else:
        _on_axes(d, op, x, _axes(d, x.rank), **options)


@_move(2)
def rank(d: Draft) -> None:
    x = d.exact(rank=1)
    axis, op = _axis(d, x.rank), _one(d, "ArgMax ArgMin TopK TopK Hardmax")
    count = d.random.randint(1, x.shape[axis])
    if op == "Hardmax":
        d.add(op, x, rounds=False, axis=axis)
    elif op != "TopK":
        d.add(op, x, axis=axis, **_flags(d, "keepdims", "select_last_index"))
    elif d.opset < 10:
        d.add_many(op, 2, x, rounds=False, axis=axis, k=count)
    else:
        d.add_many(op, 2, x, _ints(count), rounds=False, axis=axis, **_flags(d, "largest"))


@_move()
def running_sum(d: Draft) -> None:
    x = d.pick(rank=1)
    d.add("CumSum", x, np.array(_axis(d, x.rank)), **_flags(d, "exclusive", "reverse"))


@_move(3)
def product(d: Draft) -> None:
    x = d.pick(rank=1, fits=lambda x: bool(np.abs(x.values).max() < 4000))
    (width,), dtype = d.lengths(1), x.values.dtype
    if x.rank == 2 and x.is_float and d.chance():
        weight, bias = d.fresh([width, x.shape[1]]), d.beside(x, [x.shape[0], width])
        d.add("Gemm", x, weight, bias, transB=1, alpha=d.random.choice([1.0, 0.5]), beta=2.0)
    elif x.rank == 3 and d.chance(0.3):
        d.add("Einsum", x, x, equation=_one(d, "bij,bkj->bik bij,bij->b bij,cij->cb"))
    else:
        shape = [*x.shape[: -2 if d.chance(0.3) else 0], x.shape[-1], width]
        weight = d.fresh(shape) if x.is_float else d.leaf(d.noise.integers(-9, 9, shape, dtype))
        y = d.add("MatMul", x, weight)
        if d.chance():
            d.add("Add", y, d.beside(y))


@_move(3)
def transpose(d: Draft) -> None:
    x = d.pick("fib", 2)
    d.add("Transpose", x, rounds=False, perm=d.random.sample(range(x.rank), x.rank))


@_move(3)
def reshape(d: Draft) -> None:
    x, op = d.pick("fib", 1), _one(d, "Reshape Reshape Flatten Unsqueeze Squeeze Shape")
    if op == "Reshape":
        first = d.random.choice([n for n in range(1, 13) if x.values.size % n == 0])
        shapes = [(first, -1), (-1, first), (0, -1), (-1,), x.shape[::-1], (first, 1, -1)]
        d.add(op, x, _ints(*d.random.choice(shapes)), rounds=False)
    elif op == "Flatten":
        d.add(op, x, rounds=False, axis=_axis(d, x.rank))
    elif op == "Shape":
        backwards = d.add("Gather", d.add(op, x), np.arange(x.rank)[::-1].copy())
        d.add("Reshape", x, backwards, rounds=False)
    elif op == "Unsqueeze" and x.rank < 5:
        _on_axes(d, op, x, _axes(d, x.rank + 1), rounds=False)
    elif 1 in x.shape:
        _on_axes(d, "Squeeze", x, [x.shape.index(1)], rounds=False)


@_move(3)
def cut(d: Draft) -> None:
    x = d.pick("fib", 1)
    axis = _axis(d, x.rank)
    length = x.shape[axis]
    start, end = d.random.randint(-length, length), d.random.choice([-1, 2, length, 2**62, -99])
    if d.chance(0.3) and length > 1:
        parts = [first := d.random.randrange(1, length), length - first]
        if d.opset < 13:
            d.add_many("Split", 2, x, rounds=False, axis=axis, split=parts)
        else:
            d.add_many("Split", 2, x, _ints(*parts), rounds=False, axis=axis)
    elif d.opset < 10:
        d.add("Slice", x, rounds=False, starts=[start], ends=[end], axes=[axis])
    else:
        hop = d.random.choice([1, 1, 2, 3, -1, -2])
        d.add("Slice", x, *map(_ints, (start, end, axis, hop)), rounds=False)


@_move(3)
def grow(d: Draft) -> None:
    x, op = d.pick("fib", 1), _one(d, "Concat Concat Expand Tile Pad Trilu")
    if op == "Concat":
        other = x if d.chance() else d.fresh(x.shape, x.values.dtype)
        d.add(op, x, other, *[x] * d.chance(0.3), rounds=False, axis=_axis(d, x.rank))
    elif op == "Expand":
        d.add(op, x, _ints(2, *(3 if n == 1 else 1 for n in x.shape)), rounds=False)
    elif op == "Tile":
        d.add(op, x, _ints(*d.random.choices([1, 1, 2, 3], k=x.rank)), rounds=False)
    elif op == "Trilu":
        d.add(op, x, np.array(d.random.randint(-2, 2)), rounds=False, **_flags(d, "upper"))
    else:
        pads = [d.random.randint(0, min(2, n - 1)) for n in x.shape * 2]
        mode = _one(d, "constant constant edge reflect" + " wrap" * (d.opset >= 19))
        if d.opset < 11:
            d.add(op, x, rounds=False, pads=pads, mode=mode, value=1.5)
        else:
            d.add(op, x, _ints(*pads), np.array(3, x.values.dtype), rounds=False, mode=mode)


@_move(3)
def index(d: Draft) -> None:
    x = d.pick(rank=1)
    axis, op = _axis(d, x.rank), _one(d, "Gather Gather GatherElements GatherND ScatterND Scatter")
    length, dtype = x.shape[axis], x.values.dtype
    adds: dict[str, Any] = {"reduction": "add"} if d.opset >= 16 and d.chance() else {}
    if op == "Gather":  # An embedding's ids must not be negative.
        least = -length if axis % x.rank and d.opset >= 11 else 0
        ids = np.asarray(d.noise.integers(least, length, d.lengths(d.random.randint(0, 2))))
        d.add(op, x, d.leaf(ids), rounds=False, axis=axis)
    elif op == "GatherElements":
        d.add(op, x, d.leaf(d.noise.integers(-length, length, x.shape)), rounds=False, axis=axis)
    elif op == "Scatter":
        ids = d.noise.random(x.shape).argsort(axis).take(range(-(-length // 2)), axis)
        updates = d.fresh(ids.shape, dtype)
        op += "Elements" * (d.opset >= 11)
        d.add(op, x, d.leaf(ids), updates, rounds=bool(adds), axis=axis, **adds)
    else:
        rows = d.noise.permutation(x.shape[0])[:3, None]
        if op == "GatherND":
            d.add(op, x, d.leaf(rows), rounds=False)
        else:
            updates = d.fresh([len(rows), *x.shape[1:]], dtype)
            d.add(op, x, d.leaf(rows), updates, rounds=bool(adds), **adds)


@_move(3)
def normalise(d: Draft) -> None:
    x = d.pick("f", 2)
    op = _one(d, "Softmax LogSoftmax Layer RMS Batch Instance Lp")
    if "Softmax" in op:
        d.add(op, x, axis=_axis(d, x.rank) if d.chance() else None)
    elif op == "Lp":
        d.add("LpNormalization", x, axis=_axis(d, x.rank), p=d.random.randint(1, 2))
    elif op in ("Layer", "RMS"):
        axis = d.random.choice([-1, -1, -2])
        parts = [d.fresh(x.shape[axis:]) for _ in range(1 + (op == "Layer" and d.chance()))]
        d.add(f"{op}Normalization", x, *parts, axis=axis)
    elif op == "Instance":
        d.add("InstanceNormalization", x, d.fresh(x.shape[1:2]), d.fresh(x.shape[1:2]))
    else:
        variance = d.leaf(d.noise.uniform(0.5, 2, x.shape[1]).astype(np.float32))
        parts = [d.fresh(x.shape[1:2]) for _ in range(3)]
        d.add("BatchNormalization", x, *parts, variance, momentum=0.9)


@_move(4)
def spelled_norm(d: Draft) -> None:
    """Its gain and its bias may be its own intermediates."""
    x = d.pick("f", 1)
    axes = [x.rank - 1 if d.chance(0.9) else 0]
    if centred := d.chance():
        x = d.add("Sub", x, _on_axes(d, "ReduceMean", x, axes))
    squares = d.add("Pow", x, _float(2)) if d.chance() else d.add("Mul", x, x)
    root = d.add("Sqrt", d.add("Add", _on_axes(d, "ReduceMean", squares, axes), _float(1e-5)))
    y = d.add("Div", x, root) if d.chance() else d.add("Mul", x, d.add("Reciprocal", root))
    for op in ["Mul", "Add"][: 1 + (centred or d.chance(0.2))]:
        y = d.add(op, *d.random.sample([y, d.beside(y)], 2))


def _spelled_softmax(d: Draft, x: Tensor) -> Tensor:
    axes = [x.rank - 1 if d.chance(0.9) else 0]
    powers = d.add("Exp", d.add("Sub", x, _on_axes(d, "ReduceMax", x, axes)))
    return d.add("Div", powers, _on_axes(d, "ReduceSum", powers, axes))


@_move(2)
def spelled_softmax(d: Draft) -> None:
    _spelled_softmax(d, d.pick("f", 1))


@_move(2)
def spelled_activation(d: Draft) -> None:
    x, kind = d.pick("f"), _one(d, "erf tanh silu")
    if kind == "silu":
        y = d.add("Mul", x, d.add("Sigmoid", x))
    else:
        if kind == "erf":
            gate = d.add("Erf", d.add("Div", x, _float(math.sqrt(2))))
        else:
            cubic = d.add("Add", x, d.add("Mul", d.add("Pow", x, _float(3)), _float(0.044715)))
            gate = d.add("Tanh", d.add("Mul", cubic, _float(math.sqrt(2 / math.pi))))
        y, other = d.random.sample([d.add("Add", gate, _float(1)), x], 2)
        factors: list[Operand] = [other, _float(0.5)]
        for factor in d.random.sample(factors, 2):
            y = d.add("Mul", y, factor)
    if d.chance():
        d.add("Mul", y, d.beside(y))


@_move(2)
def spelled_attention(d: Draft) -> None:
    q = d.pick("f", 3)
    shape = [*q.shape[:-2], *d.lengths(1), q.shape[-1]]
    k, v = (q, q) if d.chance(0.3) else (d.fresh(shape), d.fresh(shape))
    order = [*range(q.rank - 2), q.rank - 1, q.rank - 2]
    scores = d.add("MatMul", q, d.add("Transpose", k, rounds=False, perm=order))
    scores = d.add(_one(d, "Mul Div"), scores, _float(0.7))
    scores = d.add("Add", scores, d.beside(scores)) if d.chance() else scores
    weights = d.add("Softmax", scores, axis=q.rank - 1) if d.chance() else None
    d.add("MatMul", weights or _spelled_softmax(d, scores), v)


@_move(2)
def window(d: Draft) -> None:
    x = d.pick("f", 3, lambda x: x.rank < 5)
    op, rank = _one(d, "Conv Conv ConvTranspose MaxPool AveragePool Global"), x.rank - 2
    size = [d.random.randint(1, min(3, n)) for n in x.shape[2:]]
    walk: dict[str, Any] = {
        "strides": d.random.choices([1, 2], k=rank),
        "pads": [d.random.randrange(n) for n in size * 2],
    }
    if op == "Global":
        d.add(_one(d, "GlobalAveragePool GlobalMaxPool"), x)
    elif "Pool" in op:
        flags = ["ceil_mode"] * (d.opset >= 10) + ["count_include_pad"] * (op != "MaxPool")
        d.add(op, x, kernel_shape=size, **walk, **_flags(d, *flags))
    else:
        groups = d.random.choice([1, x.shape[1]])
        channels = [2 * groups, x.shape[1] // groups] if op == "Conv" else [x.shape[1], 2]
        bias = [d.fresh([2 * groups])] * d.chance()
        d.add(op, x, d.fresh([*channels, *size]), *bias, group=groups, **walk)


@_move(2)
def resize(d: Draft) -> None:
    x = d.pick("f", 4, lambda x: x.rank == 4)
    factors = [1 / 3, 0.5, 0.6, 0.7, 0.8, 1, 1.2, 4 / 3, 1.5, 1.7, 2, 2.5, 3]
    scales = np.array([1, 1, *d.random.choices(factors, k=2)], np.float32)
    mode = _one(d, "nearest nearest linear" + " cubic" * (d.opset >= 11))
    options: dict[str, Any] = {"mode": mode, "rounds": mode != "nearest"}
    if d.opset < 9:
        d.add("Upsample", x, scales=scales.tolist(), **options)
    elif d.opset < 11:
        d.add("Upsample" if d.opset == 9 else "Resize", x, scales, **options)
    else:
        places = "half_pixel asymmetric align_corners pytorch_half_pixel"
        places += " tf_half_pixel_for_nn" * (d.opset < 13 and mode == "nearest")
        places += " half_pixel_symmetric" * (d.opset >= 19)
        options["coordinate_transformation_mode"] = _one(d, places)
        options["nearest_mode"] = _one(d, "floor ceil round_prefer_floor round_prefer_ceil")
        empty, sizes = np.zeros(0, np.float32), _ints(*x.shape[:2], *d.lengths(2))
        absent = empty if d.opset < 13 else None
        d.add("Resize", x, absent, *([scales] if d.chance() else [absent, sizes]), **options)
