"""Stage methods, grouped into mixins that `ModelFlow` and `LayerStack` both inherit.

Keyword sizes are needed only where the weights cannot tell them, as random ones cannot.
"""

from rlx_studio.flow.methods.composition import Composition
from rlx_studio.flow.methods.encoders import EncoderLayers
from rlx_studio.flow.methods.gdn import GdnScan
from rlx_studio.flow.methods.llama import LlamaLayers
from rlx_studio.flow.methods.small_blocks import SmallBlocks
from rlx_studio.flow.methods.tables import Tables


class StageMethods(Composition, Tables, SmallBlocks, GdnScan, LlamaLayers, EncoderLayers):
    pass
