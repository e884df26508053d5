"""Compile profiles: upstream RLX's settings, and a switch for each fusion class."""

from rlx_studio.profile.class_id import ClassId
from rlx_studio.profile.compile_profile import PRESETS, CompileProfile, load_profile
from rlx_studio.profile.fusion_pattern import FusionPattern
from rlx_studio.profile.upstream import carry_over

__all__ = ["PRESETS", "ClassId", "CompileProfile", "FusionPattern", "carry_over", "load_profile"]
