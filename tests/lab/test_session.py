"""The loop through the Python API, with the device in its own process."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import CompileProfile, ModelFlow, Session, Shape, StudioError
from rlx_studio.ir.primitives import Gather, Narrow
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.runtime.layer_programs import device_bytes
from rlx_studio_wgpu.runtime.library import Library
from support.graphs import Sketch, profile
from support.oracle import CASES, Case


@pytest.fixture(scope="module")
def shared():
    with Session(CASES / "llama", past=20) as opened:
        yield opened


@pytest.fixture
def session(shared):
    shared.profile = CompileProfile()
    return shared


def test_toggle_measure_export(session, tmp_path):
    before = session.profile
    session.profile = before.with_class("MergedQkv", False)
    result = session.measure(baseline=before)
    assert len(result.launch_ms) == len(session.compile().program.launches) == 18
    assert result.step_ms > 0 and result.gpu_ms > 0 and not result.provisional
    assert result.change.low_ms <= result.change.delta_ms <= result.change.high_ms
    assert 0 < result.accuracy.error < 1e-4
    session.export(tmp_path / "tuned.rlx.toml")
    assert CompileProfile.from_toml_path(tmp_path / "tuned.rlx.toml") == session.profile


def test_figures_arrive_provisional_then_settled_then_checked(session):
    results = list(session.measurements(session.compile()))
    assert [(x.provisional, x.accuracy is not None) for x in results] == [
        (True, False),
        (False, False),
        (False, True),
    ]


def test_the_error_shows_a_wrong_program(session):
    compilation = session.compile()
    launches = tuple(x for x in compilation.program.launches if x.name != "down_proj")
    broken = replace(compilation)
    vars(broken)["program"] = replace(compilation.program, launches=launches)
    assert not list(session.measurements(broken))[-1].accuracy.passed


def test_a_lossy_format_is_checked_tightly_and_has_a_cost(session):
    session.profile = profile(precision__compute="bf16")
    accuracy = session.measure().accuracy
    assert accuracy.error < accuracy.bound == 1e-4 < accuracy.cost < 5e-2


@pytest.mark.parametrize("isolate", [True, False])
def test_the_newest_request_wins(isolate):
    with Session(CASES / "llama", past=20, backend="numpy", isolate=isolate) as session:
        older = session.measurements(session.compile())
        assert next(older).provisional
        assert session.measure().accuracy.passed
        assert not any(result.accuracy for result in older)


@pytest.mark.parametrize("isolate", [True, False])
def test_an_interrupted_measurement_ends_and_the_next_runs(isolate):
    with Session(CASES / "llama", past=20, backend="numpy", isolate=isolate) as session:
        figures = session.measurements(session.compile())
        assert next(figures).provisional
        session.interrupt()
        assert not any(result.accuracy for result in figures)
        assert next(session.measurements(session.compile())).provisional


def test_the_public_fallbacks_give_the_same_logits(monkeypatch):
    monkeypatch.setattr(Library, "lib", None)
    case = Case("llama")
    with Session(case.path, past=20, isolate=False) as session:
        np.testing.assert_allclose(
            session.run(case.inputs)["logits"], case.expected["logits"], atol=1e-4
        )
        assert session.measure(verify=False).host_clock


def test_a_step_that_is_not_finite_is_given_no_time():
    flow = ModelFlow("logs").input("x", Shape([1, 64])).custom(lambda _, x: x.map("log"))
    with (
        Session(flow, backend="numpy", isolate=False) as session,
        pytest.raises(StudioError, match="not finite"),
    ):
        session.measure()


def test_a_baseline_that_is_not_finite_is_not_compared_with():
    def past_f16(emit, x):
        return x.matmul(emit.synth_param("w", np.full((2, 64), 1e5)))

    flow = ModelFlow("large").input("x", Shape([1, 64])).custom(past_f16)
    with Session(flow, backend="numpy", isolate=False) as session, np.errstate(over="ignore"):
        halved = profile(precision__compute="f16")
        measurement = session.measure(baseline=halved)
        difference = session.diff(session.profile, halved).result()
    assert measurement.accuracy.passed and measurement.change is None
    assert (difference.change, difference.b.step_ms) == (None, None)


def test_traffic_counts_a_row_of_a_table_that_is_part_of_another():
    sketch = Sketch()
    (packed, _), (index, _) = sketch.random(200, 8), sketch.given(np.array([3]))
    row = packed.apply(Narrow(0, 100, 100)).apply(Gather(), index)
    (launch,) = sketch.compile(row).program.launches
    assert bytes_moved(launch, past=0) == 2 * 8 * 4 + 4


def test_traffic_counts_only_the_rows_that_a_step_touches(session):
    launches = {x.name: x for x in session.compile().program.launches}
    row, cached = 48 * 4, 21 * 24 * 4
    assert bytes_moved(launches["attention"], past=20) == 2 * row + 2 * cached
    assert bytes_moved(launches["embed+input_norm"], past=20) == 4 * row + 4


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_a_model_too_big_for_the_device_is_timed_a_layer_at_a_time(backend, monkeypatch):
    with Session(backend=backend, isolate=False) as session:
        program, device = session.compile().program, session._connection.host._state.device
        monkeypatch.setattr(device, "can_hold", lambda nbytes: nbytes < device_bytes(program) / 2)
        result = session.measure()
        assert result.estimated and result.accuracy is None
        by_scope = {
            (x.scope, x.name): ms for x, ms in zip(program.launches, result.launch_ms, strict=True)
        }
        assert by_scope["layer1/mlp", "down_proj"] == by_scope["layer3/mlp", "down_proj"] > 0
        with pytest.raises(StudioError, match="GiB, more than"):
            session.run()


def test_a_run_and_a_reload_follow_the_current_workload():
    with Session(backend="numpy", isolate=False, seq=3) as session:
        session.use_workload("prefill", 2, 5)
        with pytest.raises(StudioError, match="takes one token"):
            session.use_workload("decode", 1, 4)
        session.reload()
        assert session.run()["logits"].shape[:2] == (2, 5)
