"""A class that is added at run time is one like any other."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.cli.app import main
from rlx_studio.compiler.fusion.rule import Move, Rule
from rlx_studio.compiler.registry import active_registry
from rlx_studio.ir.pattern import call
from rlx_studio.profile.registry import FusionClass
from support.graphs import few_of

CATALOGUE = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "class_catalogue.py"))
ENTRY = FusionClass("NegExp", "neg_exp", "studio", "activation", "fused", "exp(-x).", default=True)
RULE = Rule(
    "neg_exp", Move.MERGE, call("exp", call("neg")), lambda s: s.tokens(3).map("neg").map("exp")
)


@pytest.fixture
def extended():
    with active_registry().extended(ENTRY, RULE).activated():
        yield


def test_it_fires_and_has_a_switch_that_a_profile_keeps(extended, tmp_path):
    with Session("exemplar:NegExp", backend="numpy", isolate=False) as session:
        (launch,) = session.compile().program.launches
        assert "neg_exp" in launch.classes
        path = tmp_path / "off.rlx.toml"
        session.profile.with_class("neg-exp", False).save(path)
        assert len(session.compile(CompileProfile.from_toml_path(path)).program.launches) == 2


def test_the_views_name_it(extended, capsys):
    assert main(["inspect", "exemplar:NegExp", "--backend", "numpy"]) == 0
    assert "taken by NegExp" in capsys.readouterr().out
    assert main(["classes", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["name"] == "NegExp"


def test_it_is_known_only_while_its_registry_is_active():
    with active_registry().extended(ENTRY, RULE).activated():
        assert CompileProfile().is_on("NegExp")
    with pytest.raises(StudioError, match="unknown fusion class"):
        CompileProfile().is_on("NegExp")


def test_a_name_that_is_taken_and_a_rule_of_no_class_are_refused():
    with pytest.raises(StudioError, match="called 'Add-Norm' already"):
        active_registry().extended(replace(ENTRY, name="Add-Norm"))
    with pytest.raises(StudioError, match="unknown fusion class 'neg_exp'"):
        active_registry().extended(RULE)


@pytest.mark.parametrize("model", few_of(CATALOGUE["MODELS"], "minilm-l6"))
def test_the_catalogue_says_where_classes_fire_today(model, capsys):
    assert main(["classes", "--json"]) == 0
    listed = {x["id"] for x in json.loads(capsys.readouterr().out) if model in x["fires_on"]}
    assert listed == CATALOGUE["classes_that_fire"](model)
