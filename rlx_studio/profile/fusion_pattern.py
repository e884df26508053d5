"""FusionPattern: the fusions that axonml-fusion names, with the constants that it gives them."""

from enum import StrEnum, auto
from typing import NamedTuple


class FusionPattern(StrEnum):
    """A member serves wherever a class is named. It prints as its display name."""

    MAT_MUL_BIAS = auto()
    MAT_MUL_BIAS_RELU = auto()
    MAT_MUL_BIAS_GELU = auto()
    CONV_BATCH_NORM = auto()
    CONV_BATCH_NORM_RELU = auto()
    ELEMENTWISE_CHAIN = auto()
    SOFTMAX = auto()
    LAYER_NORM = auto()
    GELU_APPROX = auto()
    ADD_RELU = auto()
    MUL_ADD = auto()

    def __str__(self) -> str:
        return self.display_name

    @property
    def display_name(self) -> str:
        return _FACTS[self].display_name

    @property
    def num_ops(self) -> int:
        """As upstream counts them: a chain is 2 whatever its length."""
        return _FACTS[self].num_ops

    @property
    def estimated_speedup(self) -> float:
        """Upstream's constant, which is the same for every model and device."""
        return _FACTS[self].estimated_speedup

    @property
    def is_memory_bound(self) -> bool:
        return _FACTS[self].is_memory_bound


class _Facts(NamedTuple):
    display_name: str
    num_ops: int
    estimated_speedup: float
    is_memory_bound: bool = False


_FACTS = {
    FusionPattern.MAT_MUL_BIAS: _Facts("MatMul+Bias", 2, 1.2),
    FusionPattern.MAT_MUL_BIAS_RELU: _Facts("MatMul+Bias+ReLU", 3, 1.3),
    FusionPattern.MAT_MUL_BIAS_GELU: _Facts("MatMul+Bias+GELU", 3, 1.3),
    FusionPattern.CONV_BATCH_NORM: _Facts("Conv+BatchNorm", 3, 1.3),
    FusionPattern.CONV_BATCH_NORM_RELU: _Facts("Conv+BatchNorm+ReLU", 4, 1.4),
    FusionPattern.ELEMENTWISE_CHAIN: _Facts("Elementwise Chain", 2, 2.0, is_memory_bound=True),
    FusionPattern.SOFTMAX: _Facts("Softmax", 3, 1.2),
    FusionPattern.LAYER_NORM: _Facts("LayerNorm", 4, 1.2),
    FusionPattern.GELU_APPROX: _Facts("GELU Approximation", 5, 1.2),
    FusionPattern.ADD_RELU: _Facts("Add+ReLU", 2, 1.8, is_memory_bound=True),
    FusionPattern.MUL_ADD: _Facts("Mul+Add (FMA)", 2, 1.5, is_memory_bound=True),
}
