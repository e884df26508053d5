"""Ablating and tuning on a scripted clock: programs are real, and their times are made up."""

from dataclasses import replace

import pytest

from rlx_studio import CheckError, CompileProfile, Session, StudioError
from rlx_studio.errors import DeviceError
from rlx_studio.files import bundled
from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.timing.intervals import corrected
from rlx_studio.lab.timing.method import RACE_ROUNDS, Round, summarise
from rlx_studio.lab.tuning import search, tuner
from rlx_studio.lab.tuning.candidates import Candidate, together
from support.oracle import CASES

SKIP = CompileProfile().with_setting("fusion.skip", True)


class Clock:
    """A step costs what `cost` says, and each race takes a second."""

    def __init__(self):
        self.now, self.races = 0.0, 0
        self.cost = lambda compilation: 10.0
        self.fresh_cost = lambda compilation: self.cost(compilation)

    def rounds(self, cost, ours, theirs, count):
        return [Round(cost(ours), cost(theirs), cost(ours) - cost(theirs))] * count

    def race(self, ours, theirs):
        self.now, self.races = self.now + 1, self.races + 1
        return self.rounds(self.cost, ours, theirs, RACE_ROUNDS), 1 / RACE_ROUNDS

    def compare(self, ours, theirs, among):
        return summarise(self.rounds(self.fresh_cost, ours, theirs, 30), corrected(among))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(tuner, "monotonic", lambda: clock.now)
    monkeypatch.setattr(Context, "race", staticmethod(clock.race))
    monkeypatch.setattr(Context, "compare", staticmethod(clock.compare))
    monkeypatch.setattr(
        Context,
        "quick_time",
        lambda context, x: Measurement(context.adapter, clock.cost(x), None, None, 0, False),
    )
    return clock


def llama(profile=None, backend="numpy", **shape):
    return Session(CASES / "llama", profile=profile, backend=backend, isolate=False, **shape)


def launches(compilation):
    return float(len(compilation.program.launches))


def test_ablation_weighs_classes_that_are_on_and_those_that_are_off(clock):
    clock.cost = lambda x: (
        10.0 - 2 * bool(fired(x)["merged_qkv"]) + bool(fired(x)["kv_cache_quant"])
    )
    rows = llama().ablate(["MergedQkv", "KvCacheQuant", "Mla"]).result().classes
    merged, quantised, absent = rows
    assert (merged.class_id, merged.on, merged.gain_ms, merged.fired) == ("merged_qkv", True, 2, 2)
    assert merged.launches_saved == 2  # The rotation joins q and k; v joins them, in two layers.
    assert (quantised.on, quantised.gain_ms) == (False, -1)
    assert quantised.error_off < 1e-4 < quantised.error
    assert (absent.class_id, absent.sites, absent.change) == ("mla", 0, None)


def test_identical_programs_are_not_timed(clock):
    clock.fresh_cost = lambda _: pytest.fail("a program was timed against itself")
    (row,) = llama(SKIP).ablate(["AddNorm"]).result().classes
    assert row.sites > 0 and row.change is None


def dying(*_):
    raise DeviceError("the device's process died")


@pytest.mark.parametrize("name", ["AddNorm", "KvCacheQuant"], ids=["on", "off"])
def test_a_row_that_cannot_be_timed_keeps_its_other_figures(clock, monkeypatch, name):
    (whole,) = llama().ablate([name]).result().classes
    monkeypatch.setattr(Context, "compare", dying)
    (failed,) = llama().ablate([name]).result().classes
    assert failed == replace(whole, change=None, failure="the device's process died")
    assert failed.fired == failed.sites > 0


@pytest.mark.parametrize(("name", "fires"), [("AddNorm", 4), ("KvCacheQuant", None)])
def test_a_row_that_cannot_be_compiled_makes_up_no_figure(monkeypatch, name, fires):
    monkeypatch.setattr("rlx_studio.lab.studies.ablation.switched", dying)
    (row,) = llama().ablate([name]).result().classes
    assert (row.fired, row.launches_saved, row.bytes_saved) == (fires, None, None)


def test_a_stopped_ablation_keeps_its_rows(clock):
    study = llama().ablate()
    for progress in study:
        if len(progress.so_far.classes) == 2:
            study.stop()
    assert (len(study.result().classes), study.result().complete) == (2, False)


def test_a_sweep_shows_where_a_class_stops_paying(clock):
    clock.cost = lambda x: 10.0 + bool(fired(x)["merged_qkv"]) * (x.hir[0].shape[1] - 4)
    points = llama().sweep("seq", [8, 1], ["MergedQkv"]).result().points
    assert {seq: x.classes[0].gain_ms for seq, x in points.items()} == {1: 3, 8: -4}


def test_from_skip_it_reaches_the_defaults_within_the_budget(clock):
    clock.cost, session = launches, llama(SKIP)
    tuning = session.tune(20).result()
    assert tuning.improved and tuning.seconds <= 20 and not tuning.exhausted
    assert launches(session.compile(tuning.profile)) <= launches(session.compile(CompileProfile()))
    step = tuning.profile.evidence.steps["decode"]
    assert step.gain_ms == launches(session.compile()) - step.launches


def test_it_finds_two_classes_that_pay_only_together(clock):
    pair = ("gemv_norm_epilogue", "compensated_residual")
    clock.cost = lambda x: (10.0, 11.0, 7.0)[sum(x.profile.is_on(c, "decode") for c in pair)]
    study = llama().tune(1000)
    for progress in study:
        if progress.message.startswith("1 kept"):
            study.stop()
    profile = study.result().profile
    assert [profile.is_on(x, "decode") for x in pair] == [True, True]
    assert not any(profile.is_on(x, "prefill") for x in pair)


def test_a_winner_that_fails_its_fresh_measurement_is_dropped(clock):
    clock.cost, clock.fresh_cost = launches, lambda _: 10.0
    tuning = llama(SKIP).tune(5).result()
    assert (tuning.improved, tuning.profile, tuning.moves) == (False, SKIP, ())


def test_each_phase_gets_its_own_switches(clock):
    def cost(x):
        return 10.0 + bool(fired(x)["merged_qkv"]) * (1 if x.hir[0].shape[1] > 1 else -1)

    clock.cost = cost
    profile = llama(seq=4).tune(100, both_phases=True).result().profile
    assert [profile.is_on("merged_qkv", x) for x in ("prefill", "decode")] == [False, True]
    assert set(profile.evidence.steps) == {"prefill", "decode"}


@pytest.mark.parametrize(("max_error", "compute"), [(None, "f32"), (1e-5, "f32"), (4e-3, "f16")])
def test_precision_is_lowered_only_within_a_bound_that_the_user_gave(clock, max_error, compute):
    clock.cost = lambda x: {"f32": 10.0, "f16": 8.0, "bf16": 6.0}[x.profile.precision.compute]
    assert llama().tune(8, max_error=max_error).result().profile.precision.compute == compute


def test_a_start_beyond_the_bound_is_refused(clock):
    with pytest.raises(CheckError, match="to start from has an error"):
        llama().tune(5, max_error=1e-12).result()


def test_a_second_search_resumes_even_from_a_damaged_cache(clock, measurements):
    first = llama().tune(8).result()
    (path,) = measurements.iterdir()
    path.write_bytes(b"\xff[3]\n" + path.read_bytes() + b'\n["cut')
    races, second = clock.races, llama().tune(8).result()
    assert first.tried == races
    assert second.tried - (clock.races - races) == first.tried > 0


def test_a_cached_time_with_a_changed_digit_is_measured_again(clock, measurements):
    first = llama().tune(8).result()
    (path,) = measurements.iterdir()
    path.write_text(path.read_text().replace("10.0", "90.0"))
    races = clock.races
    assert llama().tune(8).result().tried == clock.races - races == first.tried


def test_a_search_outlives_its_device_and_says_so(clock, monkeypatch):
    failures = [DeviceError("the device's process died")]

    def failing_once(_, *arguments):
        if failures:
            raise failures.pop()
        return clock.race(*arguments)

    monkeypatch.setattr(Context, "race", failing_once)
    with pytest.warns(match="passing over .*process died"):
        assert llama().tune(8).result().tried > 1


def test_schedules_are_chosen_by_their_kernels_times(clock, monkeypatch):
    def times(x):
        sources = session.sources(x)
        return tuple(1.0 if "workgroup_size(256)" in each.text else 2.0 for each in sources)

    def quick_time(context, x):
        return Measurement(context.adapter, sum(times(x)), None, times(x), 0, False)

    session = Session("exemplar:GemmBias", isolate=False)
    clock.cost = lambda x: sum(times(x))
    monkeypatch.setattr(Context, "quick_time", quick_time)
    ((_, schedule),) = session.tune(100).result().profile.schedules
    assert dict(schedule)["threads"] == 256


def test_check_holds_a_profile_to_its_evidence(clock):
    clock.cost, session = lambda x: 10.0 + x.profile.fusion.skip, llama(SKIP)
    tuned = CompileProfile.from_toml_str(session.tune(4).result().profile.to_toml_str())

    def broken(profile, **options):
        session.profile = profile
        return [x for x in session.check(**options).result().claims if not x.holds]

    assert broken(tuned, slower_by=0.1) == []
    assert "Rope fires at 0 of 4" in broken(tuned.with_class("rope", False))[0].message
    assert [x.kind for x in broken(tuned.with_setting("precision.compute", "bf16"))] == ["error"]
    clock.cost = lambda _: 12.0
    assert (broken(tuned), [x.kind for x in broken(tuned, slower_by=0.1)]) == ([], ["time"])
    with pytest.raises(StudioError, match="times are from another"):
        broken(replace(tuned, evidence=replace(tuned.evidence, adapter="another")), slower_by=0.1)
    unfounded = broken(CompileProfile().with_class("GdnDecodeWhole", True))
    assert "GdnDecodeWhole never fires" in unfounded[0].message


@pytest.mark.parametrize("model", ["resnet_basic", "onnx_mlp/model.onnx", "bert"])
def test_a_tuned_encoder_passes_its_check(clock, model):
    session = Session(CASES / model, backend="numpy", isolate=False)
    session.profile = session.tune(2).result().profile
    assert session.profile.evidence and session.check().result().passed


@pytest.mark.parametrize("model", ["smollm2-135m", "qwen3-0.6b", "resnet-50"])
def test_the_tuned_examples_still_fire_what_they_record(model):
    file = bundled("profiles") / "tuned" / f"{model}.rlx.toml"
    session = Session(model, profile=file, backend="numpy", isolate=False)
    record = session.profile.evidence.steps[session.workload.phase]
    assert record.fired == fired(session.compile())


def test_a_pair_s_idle_half_is_not_kept(clock, monkeypatch):
    def on(name):
        return Candidate(name, lambda profile: profile.with_class(name, True))

    pair = together(on("Mla"), on("GemvNormEpilogue"))
    monkeypatch.setattr(search, "class_moves", lambda *_, lossy: [pair])
    for others in ("pair_moves", "setting_moves", "join_moves"):
        monkeypatch.setattr(search, others, lambda *_, **__: [])
    clock.cost, session = launches, llama(CompileProfile().with_class("Mla", False))
    tuning = session.tune(100).result()
    assert tuning.moves == ("GemvNormEpilogue",) and not tuning.profile.is_on("mla")
