"""One profile for several kinds of adapter."""

from dataclasses import replace

import pytest

from rlx_studio import CompileProfile, Evidence, Session, StudioError
from rlx_studio.lab.class_switches import fired
from support.oracle import CASES

HERE, CARD = "NumPy (CPU, software)", "Card 2.0 (Vulkan)"
TEXT = f"""
[studio.classes]
rope = false

# Found on the build machine.
[studio.adapters."{HERE}".classes]
add_norm = false

[studio.adapters."{CARD}".phases.decode.classes]
merged_qkv = false
"""


def llama(profile, backend="numpy"):
    return Session(CASES / "llama", profile=profile, backend=backend, isolate=False)


def off(compilation):
    return {x for x in ("rope", "add_norm", "merged_qkv") if not fired(compilation)[x]}


def test_the_adapter_s_set_replaces_the_general_one():
    profile = CompileProfile.from_toml_str(TEXT)
    assert off(llama(profile).compile()) == off(llama(None).compile(profile)) == {"add_norm"}
    assert "rope" in off(llama(profile, "wgpu").compile())


def test_another_adapter_brings_its_own_set():
    session = llama(CompileProfile.from_toml_str(TEXT), "wgpu")
    session.use_backend("numpy")
    assert off(session.compile()) == {"add_norm"}


def test_an_edit_goes_to_the_set_in_force_and_an_export_keeps_the_rest():
    before = CompileProfile.from_toml_str(TEXT)
    text = llama(before).profile.with_class("add_norm", True).to_toml_str()
    after = CompileProfile.from_toml_str(text).adapter_sets
    assert after.pop(HERE).switches == ()
    assert after == {kind: x for kind, x in before.adapter_sets.items() if kind != HERE}
    assert "# Found on the build machine." in text


def test_tuning_on_a_second_kind_keeps_what_the_first_found():
    evidence = Evidence("llama", "wgpu", CARD, {})
    first = replace(CompileProfile().with_class("rope", False), evidence=evidence)
    tuned = llama(first).tune(1e-3).result().profile
    sets = CompileProfile.from_toml_str(tuned.to_toml_str()).adapter_sets
    assert {kind: x.evidence.adapter for kind, x in sets.items()} == {"": CARD, HERE: HERE}


def test_schedules_of_another_card_are_announced():
    profile = CompileProfile().with_schedule("gemv_1x1x1", {"threads": 64})
    session = llama(replace(profile, evidence=Evidence("llama", "wgpu", CARD, {})), "wgpu")
    with pytest.warns(match=r"schedules were tuned for Card 2\.0"):
        assert len(session.misfits()) == 1
    own = Evidence("llama", "wgpu", str(session.adapter), {})
    assert session.misfits(replace(profile, evidence=own)) == []


def test_a_mistake_in_a_set_is_given_with_its_line():
    with pytest.raises(StudioError, match=r"did you mean 'classes'.*line 6"):
        CompileProfile.from_toml_str(TEXT.replace('software)".classes', 'software)".clases'))
