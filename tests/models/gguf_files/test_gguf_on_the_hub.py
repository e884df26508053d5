"""GGUF files by hub id."""

import pytest
from gguf_conversion import Conversion

from rlx_studio import Session, StudioError
from support.graphs import assert_close
from support.oracle import Case


@pytest.fixture
def split(hub, tmp_path):
    hub.root, case = tmp_path, Case("llama")
    (tmp_path / "split").mkdir()
    Conversion(case.path).write(tmp_path / "split/m.gguf", split_max_tensors=12)
    return case, sorted(file.name for file in (tmp_path / "split").iterdir())


def test_naming_one_part_fetches_them_all(split):
    case, parts = split
    with Session(f"owner/split/{parts[1]}@v2", backend="numpy", isolate=False) as session:
        assert_close(session.run(case.inputs)["logits"], case.expected["logits"])


def test_a_repository_of_files_alone_says_to_name_one(split):
    with pytest.raises(StudioError, match=r"has no config\.json; to open a file of it, name that"):
        Session("owner/split", backend="numpy", isolate=False)
