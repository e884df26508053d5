"""Tiny architectures, as each of torch's exporters writes them, against PyTorch."""

import pytest

from rlx_studio.lab.numerics.error_metric import EXACT
from scripts.tiny_exports import ARCHITECTURES, EXPORTERS, check
from support.graphs import few_of

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("architecture", few_of(ARCHITECTURES, "t5", "bloom", "swin"))
def test_it_matches_and_every_attention_is_fused(architecture, exporter, tmp_path):
    result = check(architecture, exporter, tmp_path, "numpy")
    assert result.error <= EXACT
    assert result.softmaxes >= 2
    assert [x.status for x in result.attentions] == ["fired"] * result.softmaxes
