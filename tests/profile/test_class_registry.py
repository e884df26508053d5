from collections import Counter

import pytest

from rlx_studio.errors import StudioError
from rlx_studio.profile import CompileProfile
from rlx_studio.profile.class_id import ClassId
from rlx_studio.profile.fusion_pattern import FusionPattern
from rlx_studio.profile.registry import CLASSES, find_class


def test_every_upstream_name_is_registered():
    origins = Counter(entry.origin for entry in CLASSES)
    aliases = [alias for entry in CLASSES for alias in entry.aliases]
    assert origins["logos"] == 86
    assert origins["axonml"] + len(aliases) == 11


def test_each_name_and_id_finds_its_own_class():
    for entry in CLASSES:
        for name in (entry.name, entry.id, entry.name.upper(), *entry.aliases):
            assert find_class(name) is entry


def test_two_names_for_one_thing_are_one_class():
    assert find_class("MatMulBias") is find_class("mat_mul_bias") is find_class("GemmBias")
    assert find_class("ElementwiseChain").id == "elementwise_chains"


def test_an_unknown_class_suggests_the_nearest():
    with pytest.raises(StudioError, match=r"'AddNrom'.*did you mean 'AddNorm'"):
        find_class("AddNrom")


def test_prerequisites_exist():
    for entry in CLASSES:
        needed = [find_class(class_id) for class_id in entry.needs]
        assert tuple(other.id for other in needed) == entry.needs


def test_only_lossless_classes_default_to_on():
    on = [entry for entry in CLASSES if entry.default]
    assert on
    assert not any(entry.lossy for entry in on)


def test_class_id_lists_the_logos_classes_in_order():
    assert [find_class(member) for member in ClassId] == [x for x in CLASSES if x.origin == "logos"]
    assert len(ClassId) == 86


def test_fusion_pattern_holds_upstreams_constants():
    assert [(str(x), x.num_ops, x.estimated_speedup, x.is_memory_bound) for x in FusionPattern] == [
        ("MatMul+Bias", 2, 1.2, False),
        ("MatMul+Bias+ReLU", 3, 1.3, False),
        ("MatMul+Bias+GELU", 3, 1.3, False),
        ("Conv+BatchNorm", 3, 1.3, False),
        ("Conv+BatchNorm+ReLU", 4, 1.4, False),
        ("Elementwise Chain", 2, 2.0, True),
        ("Softmax", 3, 1.2, False),
        ("LayerNorm", 4, 1.2, False),
        ("GELU Approximation", 5, 1.2, False),
        ("Add+ReLU", 2, 1.8, True),
        ("Mul+Add (FMA)", 2, 1.5, True),
    ]
    assert [find_class(member).pattern for member in FusionPattern] == list(FusionPattern)
    assert find_class("AddNorm").pattern is None


def test_members_of_both_enums_name_switches():
    profile = CompileProfile().with_class(FusionPattern.MAT_MUL_BIAS, False)
    assert profile == CompileProfile().with_class(ClassId.GEMM_BIAS, False)
    assert not profile.is_on(ClassId.GEMM_BIAS)
    assert "gemm_bias = false" in profile.to_toml_str()
