"""The importer of upstream RLX's JSON graphs: HIR, MIR and LIR."""

from pathlib import Path

from rlx_studio.models.model import Model
from rlx_studio.models.readers.rlx_json.document import read_document
from rlx_studio.models.readers.rlx_json.model import RlxModel


def open_file(path: Path, parsed: object) -> Model:
    return RlxModel(read_document(path, parsed))
