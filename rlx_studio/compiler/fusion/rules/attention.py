from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.ir.composites import Attention, Softmax

flash_decode = recognising("flash_decode", Attention, when=lambda node: node.shape[1] == 1)
flash_prefill = recognising("flash_prefill", Attention, when=lambda node: node.shape[1] > 1)
softmax = recognising("softmax", Softmax)
