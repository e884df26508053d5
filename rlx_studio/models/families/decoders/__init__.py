"""The decoder families, by the `model_type` of their configs."""

from collections.abc import Callable

from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.deepseek import deepseek_v2, deepseek_v3
from rlx_studio.models.families.decoders.gemma import gemma2, gemma3
from rlx_studio.models.families.decoders.gpt2 import gpt2
from rlx_studio.models.families.decoders.granite import granite
from rlx_studio.models.families.decoders.llada2 import llada2
from rlx_studio.models.families.decoders.llama import llama
from rlx_studio.models.families.decoders.mistral import mistral
from rlx_studio.models.families.decoders.mixtral import mixtral
from rlx_studio.models.families.decoders.phi3 import phi3
from rlx_studio.models.families.decoders.qwen import qwen2, qwen2_moe, qwen3, qwen3_moe
from rlx_studio.models.families.decoders.qwen3_5 import qwen3_5
from rlx_studio.models.families.pretrained import ModelFiles

FAMILIES: dict[str, Callable[[ModelFiles], Decoder]] = {
    "llama": llama,
    "mistral": mistral,
    "mixtral": mixtral,
    "granite": granite,
    "phi3": phi3,
    "qwen2": qwen2,
    "qwen2_moe": qwen2_moe,
    "qwen3": qwen3,
    "qwen3_moe": qwen3_moe,
    "qwen3_5": qwen3_5,
    "qwen3_5_text": qwen3_5,
    "gemma2": gemma2,
    "gemma3": gemma3,
    "gemma3_text": gemma3,
    "deepseek_v2": deepseek_v2,
    "deepseek_v3": deepseek_v3,
    "gpt2": gpt2,
    "llada2_moe": llada2,
}
