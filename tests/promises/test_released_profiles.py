"""Profiles as a release wrote them. Each opens whole, and still does what it said."""

import re
import tomllib

import pytest
from surface import RELEASED

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.target import Target
from rlx_studio.lab.timing.method import Budget
from support.oracle import CASES

TEMPLATES = {"attention", "gemm", "gemv", "map", "row", "scan", "sort", "top_k"}


def saved(name):
    path = RELEASED / f"format_1_{name}.rlx.toml"
    return CompileProfile.from_toml_path(path), tomllib.loads(path.read_text())["studio"]


def leaves(table, path=()):
    for key, value in table.items():
        yield from leaves(value, (*path, key)) if isinstance(value, dict) else [(*path, key, value)]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.rlx.toml")), ids=lambda path: path.name)
def test_every_value_is_understood_and_not_merely_copied(path):
    """A profile that forgets its text is written from what was read alone."""
    profile = CompileProfile.from_toml_path(path)
    assert profile.to_toml_str() == path.read_text()
    understood = CompileProfile(
        **{x: y for x, y in vars(profile).items() if not x.startswith("_")}
    ).to_toml_str()
    lost = set(leaves(tomllib.loads(path.read_text()))) - set(leaves(tomllib.loads(understood)))
    assert {table for table, *_ in lost} <= {"deploy"}


def test_every_class_keeps_its_name():
    profile, studio = saved("classes")
    assert {name: profile.is_on(name) for name in studio["classes"]} == studio["classes"]


def test_sites_keep_their_names():
    profile, studio = saved("sites")
    with Session(CASES / "llama", profile=profile, backend="numpy", isolate=False) as session:
        on = {(x.class_id, x.site, x.status != "off") for x in session.compile().decisions}
    assert on >= set(leaves(studio["sites"]))


def test_schedules_still_compile_and_each_template_still_obeys_one():
    (profile, _), backend, obeyed = saved("schedules"), find_backend("wgpu"), set()
    for name, phase in ("llama", "decode"), ("qwen3_moe", "prefill"), ("qwen3_5_text", "prefill"):
        with Session(CASES / name, phase=phase, backend="numpy", isolate=False) as session:
            plain, scheduled = (
                backend.render(compile_graph(session.hir, x, phase, Target()).program)
                for x in (CompileProfile(), profile)
            )
        changed = (ours for ours, theirs in zip(scheduled, plain, strict=True) if ours != theirs)
        obeyed |= {name for source in changed for name in re.findall(r"\w+", source.template)}
    assert obeyed >= TEMPLATES


def test_schedules_still_give_the_right_numbers(monkeypatch):
    monkeypatch.setattr(Budget, "seconds", 0)
    with Session(CASES / "llama", profile=saved("schedules")[0], isolate=False) as session:
        assert session.measure().accuracy.passed


def test_a_tuned_file_can_still_be_checked():
    profile, _ = saved("tuned")
    with Session("tiny-llama", profile=profile, backend="numpy", isolate=False) as session:
        claims = session.check().result().claims
    assert [(x.phase, x.holds) for x in claims] == [("decode", True)] * 2 + [("prefill", True)] * 2


def test_a_newer_format_is_refused_by_name_before_anything_else_in_it():
    text = (RELEASED / "format_1.rlx.toml").read_text().replace("format = 1", "format = 2")
    with pytest.raises(StudioError, match=r"format is 2, .* up to format 1; upgrade"):
        CompileProfile.from_toml_str(text.replace('"bf16"', '"fp4"') + "[studio.novel]\n")
