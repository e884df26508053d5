"""The products of many rows under f16 and int8 arithmetic: on subgroup matrices, or their twins."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlx_studio.ir.composites import Attention
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.spatial import Conv
from rlx_studio.lab.selftest.case import CaseBuilder, SelfTestCase
from rlx_studio.lab.selftest.kernels import exemplar_check, product_checks


def arithmetic_checks() -> Iterator[SelfTestCase]:
    """Those of the f32 checks that have something to round, and the cases that only f16 has."""
    fused = (
        exemplar_check("MoeTokenSort", "experts over sorted tokens"),
        exemplar_check("PrefillNormEpilogues", "a norm inside a matmul"),
    )
    for check in (*product_checks(many_rows=True), *fused, _rising_scores(), _batched_conv()):
        yield _under("f16", check)
    for key, value in (("precision.compute", "f16"), ("storage.weights", "q4_k")):
        yield _under("f16", _wide_matmul(f"{value} weights"), (key, value))
    yield _under("int8", _wide_matmul("both operands in blocks"))


def _under(arithmetic: str, check: SelfTestCase, *settings: tuple[str, str]) -> SelfTestCase:
    profile = check.profile
    for key, value in (("arithmetic.matmul", arithmetic), *settings):
        profile = profile.with_setting(key, value)
    return replace(check, name=f"{arithmetic}: {check.name}", profile=profile)


def _wide_matmul(name: str) -> SelfTestCase:
    draft = CaseBuilder()
    return SelfTestCase(name, draft.trial(draft.random(19, 512).matmul(draft.weight(41, 512))))


def _batched_conv() -> SelfTestCase:
    """A tile spans several images, the ReLU's result is stored in f16, and a residual follows."""
    draft = CaseBuilder()
    x = draft.random(3, 8, 5, 7).map("relu")
    y = x.apply(Conv((1, 1), ((1, 1), (1, 1))), draft.weight(11, 8, 3, 3), draft.weight(11))
    return SelfTestCase("a convolution over a batch", draft.trial(y + draft.random(*y.shape)))


def _rising_scores() -> SelfTestCase:
    """Later keys outweigh the earlier by far, so the running sums must be rescaled."""
    draft = CaseBuilder()
    q, k, v = (draft.random(1, 75, 2, 16) for _ in "qkv")
    bias = draft.given(np.tile(np.arange(75, dtype=np.float32) / 3, (1, 2, 75, 1)))
    attention = Attention(0.25, causal=True, window=50, mask="bias")
    y = q.apply(attention, k, v, draft.add(Position()), bias)
    return SelfTestCase("attention with rising scores", draft.trial(y))
