"""Encoder families, which keep no cache, by their configs' `model_type` or `_class_name`."""

from collections.abc import Callable

from rlx_studio.models.families.encoders.bert import Bert, Roberta
from rlx_studio.models.families.encoders.flux2 import Flux2
from rlx_studio.models.families.encoders.mpnet import MpNet
from rlx_studio.models.families.encoders.nomic_bert import NomicBert
from rlx_studio.models.families.encoders.resnet import ResNet
from rlx_studio.models.families.encoders.sam import Sam
from rlx_studio.models.families.encoders.sam2 import Sam2
from rlx_studio.models.families.encoders.sam2_memory import sam2_video
from rlx_studio.models.families.encoders.sam3 import Sam3
from rlx_studio.models.families.encoders.siglip import Siglip
from rlx_studio.models.families.encoders.vit import Dinov2, Vit
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.model import Model

FAMILIES: dict[str, Callable[[ModelFiles], Model]] = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "mpnet": MpNet,
    "nomic_bert": NomicBert,
    "vit": Vit,
    "dinov2": Dinov2,
    **dict.fromkeys(("siglip", "siglip_vision_model"), Siglip),
    "resnet": ResNet,
    **dict.fromkeys(("sam", "sam_vision_model"), Sam),
    **dict.fromkeys(("sam2", "sam2_vision_model"), Sam2),
    "sam2_video": sam2_video,
    **dict.fromkeys(("sam3", "sam3_video", "sam3_vision_model", "sam3_vit_model"), Sam3),
    "Flux2Transformer2DModel": Flux2,
}
