"""The public API: every name that `rlx_studio` exports. These keep working in later releases."""

from rlx_studio.errors import CheckError, NoAdapterError, StudioError
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.decoder.specs import SelfAttnPrefillSpec
from rlx_studio.flow.emit import Emit, FlowStage, FlowState, GdnInputs
from rlx_studio.flow.extensions import FlowExtensionPlan, register_hir_extension
from rlx_studio.flow.hir_module import FlowValue, HirModule
from rlx_studio.flow.layer_stack import LayerStack
from rlx_studio.flow.model_flow import ModelFlow, ModelRecipe
from rlx_studio.flow.shape import DType, Dynamic, Shape, Static
from rlx_studio.flow.side_outputs import SideOutputs
from rlx_studio.flow.specs import (
    BertEncoderLayerSpec,
    BertQkvStyle,
    GdnScanStage,
    LlamaDecodeLayerSpec,
    LlamaDecoderSpec,
    MaskKind,
    RopeTablesStage,
)
from rlx_studio.flow.weights import MapWeights, RandomWeights, WeightSource
from rlx_studio.lab.bundling import Bundle
from rlx_studio.lab.generation import Generation
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.quality.divergence import Quality
from rlx_studio.lab.quality.outputs import OutputQuality
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.ablation import Ablation, ClassGain, Sweep
from rlx_studio.lab.studies.checking import Check
from rlx_studio.lab.studies.comparison import Difference
from rlx_studio.lab.studies.roofline import Analysis
from rlx_studio.lab.studies.study import Progress, Study
from rlx_studio.lab.studies.verification import Verification
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.models.plan import (
    DecoderFamily,
    ExecutionPlan,
    FfnActivation,
    FusedOpCaps,
    MemoryKind,
    MemoryPlan,
    PlanConfig,
    PlanGeometry,
    QkNormStyle,
    RopeLayout,
)
from rlx_studio.profile.class_id import ClassId
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.evidence import Evidence
from rlx_studio.profile.fusion_pattern import FusionPattern

__all__ = [
    "Ablation",
    "Analysis",
    "BertEncoderLayerSpec",
    "BertQkvStyle",
    "BuiltModel",
    "Bundle",
    "Check",
    "CheckError",
    "ClassGain",
    "ClassId",
    "CompileProfile",
    "DType",
    "DecoderFamily",
    "Difference",
    "Dynamic",
    "Emit",
    "Evidence",
    "ExecutionPlan",
    "FfnActivation",
    "FlowExtensionPlan",
    "FlowStage",
    "FlowState",
    "FlowValue",
    "FusedOpCaps",
    "FusionPattern",
    "GdnInputs",
    "GdnScanStage",
    "Generation",
    "HirModule",
    "LayerStack",
    "LlamaDecodeLayerSpec",
    "LlamaDecoderSpec",
    "MapWeights",
    "MaskKind",
    "Measurement",
    "MemoryKind",
    "MemoryPlan",
    "ModelFlow",
    "ModelRecipe",
    "NoAdapterError",
    "OutputQuality",
    "PlanConfig",
    "PlanGeometry",
    "Progress",
    "QkNormStyle",
    "Quality",
    "RandomWeights",
    "RopeLayout",
    "RopeTablesStage",
    "SelfAttnPrefillSpec",
    "Session",
    "Shape",
    "SideOutputs",
    "Static",
    "StudioError",
    "Study",
    "Sweep",
    "Tuning",
    "Verification",
    "WeightSource",
    "register_hir_extension",
]
