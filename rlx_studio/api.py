"""Every name that `rlx_studio` makes public. These keep working in every later release."""

from rlx_studio.errors import CheckError, NoAdapterError, StudioError
from rlx_studio.flow.decoder.specs import SelfAttnPrefillSpec
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.flow.model_flow import BuiltModel, ModelFlow
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.flow.specs import (
    BertEncoderLayerSpec,
    BertQkvStyle,
    LlamaDecoderSpec,
    MaskKind,
    RopeTablesStage,
)
from rlx_studio.flow.stages import LayerStack
from rlx_studio.flow.weights import MapWeights, RandomWeights, WeightSource
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.session import Generation, Session
from rlx_studio.profile.compile_profile import CompileProfile

__all__ = [
    "BertEncoderLayerSpec",
    "BertQkvStyle",
    "BuiltModel",
    "CheckError",
    "CompileProfile",
    "DType",
    "Emit",
    "FlowStage",
    "Generation",
    "LayerStack",
    "LlamaDecoderSpec",
    "MapWeights",
    "MaskKind",
    "Measurement",
    "ModelFlow",
    "NoAdapterError",
    "RandomWeights",
    "RopeTablesStage",
    "SelfAttnPrefillSpec",
    "Session",
    "Shape",
    "StudioError",
    "WeightSource",
]
