"""Size limits on input files. Each is checked before the work that it bounds."""

from typing import NamedTuple

from rlx_studio.errors import StudioError


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, count: int, subject: object) -> None:
        if count > self.most:
            raise self.refusal(subject)

    def refusal(self, subject: object) -> StudioError:
        return StudioError(f"{subject} is past Studio's limit of {self}")

    def __str__(self) -> str:
        return f"{self.most:,} {self.unit}"


PROFILE_BYTES = Limit(2**24, "bytes in a profile")
TEXT_BYTES = Limit(2**27, "bytes of text or metadata")
ARRAY_BYTES = Limit(2**33, "bytes of input arrays")
NESTING = Limit(100, "levels of nesting")
LAYERS = Limit(4096, "layers")
SIZE = Limit(2**24, "for a size")
NODES = Limit(200_000, "nodes")
TENSORS = Limit(200_000, "tensors or keys")
LIST_ITEMS = Limit(2**22, "items in lists")
TENSOR_VALUES = Limit(2**36, "values in a tensor")
HOST_VALUES = Limit(2**28, "values in a constant")
TEMPLATE_STEPS = Limit(10**6, "steps of a chat template")
