"""`--dim`, `--shape` and `--inputs`, and the axes that a file's weights determine."""

import numpy as np
import pytest

from support.onnx_text import noise, runtime, write

FRONT_END = """c = Conv<strides = [2], pads = [1, 1]>(features, w)
    t = Transpose<perm = [0, 2, 1]>(c) y = Add(t, places)"""


@pytest.fixture
def pairs(cli, tmp_path):
    """It builds only if `values` is a multiple of 5, which no guess is."""
    stored = {"fives": np.array([-1, 5]), "w": noise(5, 3)}
    body = "r = Reshape(x, fives) y = MatMul(r, w)"
    np.savez("in.npz", x=noise(1, 10))
    return write(tmp_path / "pairs.onnx", body, "float[1, values] x", stored)


def test_the_weights_determine_two_axes(cli, tmp_path):
    stored = {"w": noise(6, 20, 3), "places": noise(150, 6)}
    path = write(tmp_path / "model.onnx", FRONT_END, "float[n, size, length] features", stored)
    assert "f32[1,20,300]" in cli("inspect", path, "--stage", "hir").out


@pytest.mark.parametrize("given", ["--dim values=10", "--shape x=1,10", "--inputs in.npz"])
@pytest.mark.parametrize(
    "command", ["inspect --stage hir", "svg -o a.dot", "run -o out.npz", "verify", "bundle -o b"]
)
def test_each_option_on_each_kind_of_command(cli, tmp_path, pairs, command, given):
    result = cli(*command.split(), pairs, *given.split(), "--backend", "numpy")
    assert result.status == 0, result.err
    written = (
        x.read_text() for x in (tmp_path / "a.dot", tmp_path / "b/manifest.json") if x.exists()
    )
    assert any(
        x in "".join([result.out, *written]).replace(" ", "").replace("\n", "")
        for x in ("[1,10]", "[2,3]")
    )


def test_given_inputs_are_what_runs(cli, pairs):
    assert cli("run", pairs, "--inputs", "in.npz", "-o", "out.npz").status == 0
    (expected,) = runtime(pairs).run(None, dict(np.load("in.npz")))
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("run -o out.npz --inputs=in.npz", "--inputs"),
        ("verify --inputs=in.npz", "--inputs"),
        ("generate --tokens=1,2 --max-new=1", "the prompt"),
    ],
)
def test_a_length_that_has_no_effect_is_pointed_out(cli, cases, command, source):
    np.savez("in.npz", input_ids=[[1, 2, 3]])
    for option, said in ([], False), (["--seq=5"], True):
        result = cli(*command.split(), cases / "llama", *option, "--backend=numpy")
        assert result.status == 0
        assert (f"The shapes follow {source}, and not --seq." in result.err) == said


def test_generate_points_out_inputs_that_it_does_not_use(cli, cases):
    np.savez("in.npz", input_ids=[[1, 2, 3]])
    options = "--tokens=1,2", "--max-new=1", "--inputs=in.npz", "--backend=numpy"
    assert "the prompt, and not --inputs." in cli("generate", cases / "llama", *options).err


def test_quality_takes_inputs_that_no_guess_fits(cli, pairs):
    assert cli("quality", pairs, "--inputs", "in.npz", "--backend", "numpy", "--json").json


def test_a_matrix_has_a_cell_for_each_size(cli, tmp_path, pairs, monkeypatch):
    shapes = "{dim = ['values=5']}, {shape = ['x=1,15']}, {inputs = 'in.npz'}"
    plan = f"study = 'bench'\nbackend = 'numpy'\nmodels = ['pairs.onnx']\nshapes = [{shapes}]"
    (tmp_path / "plan.toml").write_text(plan)
    rows = cli("matrix", "plan.toml", "--json").json["rows"]
    sizes = ["x [1, 5], values=5", "x [1, 15], x=1,15", "x [1, 10], in.npz"]
    assert [(row["shape"], row["status"]) for row in rows] == [(x, "done") for x in sizes]


def test_a_failed_guess_names_the_input_the_axis_and_the_option(cli, tmp_path):
    stored = {"at": 999}
    path = write(tmp_path / "m.onnx", "y = Gather<axis = 1>(x, at)", "float[1, frames] x", stored)
    result = cli("inspect", path)
    assert result.status == 2
    assert "128 for frames (axis 1 of input 'x'); set one with --dim NAME=N" in result.err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--dim value=10", "did you mean 'values'"),
        ("--dim values", "a dim is NAME=N"),
        ("--shape x=2,10", "input 'x' has shape [2, 10], not [1, values]"),
        ("--shape z=1,10", "'z'"),
        ("--dim values=5 --shape x=1,10", "input 'x' has 10 for the axis values"),
        ("--shape x=1,10 --inputs in.npz", "both a shape and values"),
    ],
)
def test_a_size_that_cannot_be_meant(cli, pairs, given, message):
    result = cli("inspect", pairs, *given.split())
    assert result.status == 2 and message in result.err


def test_a_family_takes_a_shape_but_has_no_named_axes(cli, cases):
    shaped = cli("inspect", cases / "bert", "--stage", "hir", "--shape", "input_ids=3,7")
    assert "i32[3,7]" in shaped.out
    assert "no named axes" in cli("inspect", cases / "bert", "--dim", "seq=7").err


@pytest.mark.parametrize("command", ["run -o out.npz", "verify", "quality"])
def test_a_dim_that_the_inputs_contradict_is_refused(cli, pairs, command):
    result = cli(*command.split(), pairs, "--inputs=in.npz", "--dim=values=15", "--backend=numpy")
    assert result.status == 2 and "has 10 for the axis values" in result.err


@pytest.mark.parametrize("command", ["bench", "verify", "quality"])
def test_given_inputs_that_overflow_are_refused(cli, tmp_path, command):
    path = write(tmp_path / "square.onnx", "y = Mul(x, x)", "int64[2] x")
    for x, status in (300, 0), (100_000, 2):
        np.savez("in.npz", x=[x, 3])
        result = cli(command, path, "--inputs=in.npz", "--backend=numpy")
        assert result.status == status and "overflow" not in result.out
    assert "an integer there reaches 2^31" in result.err


def test_check_wants_the_shapes_that_were_tuned(cli, pairs):
    tuned = "--dim=values=10", "--backend=numpy"
    assert cli("tune", pairs, "--budget=0.1", "-o", "p.toml", *tuned).status == 0
    assert cli("check", "p.toml", pairs, *tuned).status == 0
    result = cli("check", "p.toml", pairs, "--dim=values=20", "--backend=numpy")
    assert result.status == 2 and "tuned with the inputs x=1,10" in result.err
