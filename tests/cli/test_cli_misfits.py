"""A profile that was made for another model is never used without a word."""

from dataclasses import replace

import pytest

from rlx_studio import Session
from rlx_studio.profile import CompileProfile
from rlx_studio.profile.evidence import Evidence

STALE = CompileProfile().with_class("merged_qkv", False, site="layer0/self_attn/q_prj")
SAID = "layer0/self_attn/q_prj names no site of llama"


@pytest.fixture
def session(llama):
    with Session(llama, backend="numpy", isolate=False) as opened:
        yield opened


@pytest.mark.filterwarnings("always")
def test_commands_say_so_once_and_check_fails(cli, llama):
    STALE.save("p.toml")
    for command in (
        ("inspect", llama, "--profile", "p.toml"),
        ("diff", llama, "p.toml", "default"),
    ):
        result = cli(*command, "--backend", "numpy")
        assert (result.status, result.err.count(SAID)) == (0, 1)
    result = cli("check", "p.toml", llama, "--backend", "numpy")
    assert result.status == 1 and SAID in result.out


def test_so_does_a_flag_that_changes_nothing(cli, llama):
    result = cli("inspect", llama, "--backend", "numpy", "--on", "MergedQkv@layer0/self_attn/q_prj")
    assert SAID in result.err


@pytest.mark.parametrize("use", ["compile", "run", "verify", "ablate", "tune", "check"])
def test_the_python_api_warns(session, use):
    session.profile = replace(STALE, evidence=Evidence("other", "numpy", "numpy", {}))
    with pytest.warns(UserWarning) as caught:
        getattr(session, use)()
    stale, foreign = (str(x.message) for x in caught)
    assert SAID in stale and "evidence is of other, not of llama" in foreign


@pytest.mark.filterwarnings("ignore:.*names no site")
def test_a_site_of_the_other_phase_is_a_site(session, llama):
    with Session(llama, phase="prefill", backend="numpy", isolate=False) as prefill:
        there, here = (
            {(x.class_id, x.site) for x in y.compile().decisions} for y in (prefill, session)
        )
    name, site = min(there - here)
    for phase, is_stale in ((None, False), ("prefill", False), ("decode", True)):
        on = not session.profile.is_on(name)
        profile = session.profile.with_class(name, on, phase=phase, site=site)
        assert bool(session.misfits(profile)) == is_stale
