"""Tied embeddings. A config may tie the head, but as in transformers the checkpoint decides."""

from functools import lru_cache
from typing import NamedTuple

from rlx_studio.models.files.safetensors import Checkpoint, StoredTensor

HEAD = "lm_head.weight"

_ROWS_AT_ONCE = 1024


class Ends(NamedTuple):
    """The keys of a decoder's first and last matrices."""

    embedding: str
    head: str


@lru_cache(maxsize=16)
def tied_ends(checkpoint: Checkpoint, embedding: str) -> Ends:
    """Whichever is stored serves for both, unless both are and they differ."""
    if not checkpoint.has(HEAD):
        return Ends(embedding, embedding)
    if not checkpoint.has(embedding):
        return Ends(HEAD, HEAD)
    table, head = (
        StoredTensor(key, checkpoint.shape(key), checkpoint) for key in (embedding, HEAD)
    )
    return Ends(embedding, embedding if _are_copies(table, head) else HEAD)


def _are_copies(a: StoredTensor, b: StoredTensor) -> bool:
    if a.shape != b.shape or len(a.shape) != 2:
        return False
    rows = a.shape[0]
    spans = ((start, min(_ROWS_AT_ONCE, rows - start)) for start in range(0, rows, _ROWS_AT_ONCE))
    return all(a.rows(*x).load().tobytes() == b.rows(*x).load().tobytes() for x in spans)
