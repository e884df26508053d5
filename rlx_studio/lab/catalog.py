"""The models that ship with Studio."""

from rlx_studio.models.open import Sample, samples

__all__ = ["Sample", "samples"]
