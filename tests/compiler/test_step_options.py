"""A class of the whole step has its site wherever the outputs come from."""

import pytest

from rlx_studio import ModelFlow, Session, Shape


def equal_layers(first_output):
    def stage(emit, x):
        kept = []
        for layer in range(8):
            with emit.module.scope(f"layer{layer}"):
                weight = emit.load_param(f"w{layer}", shape=(64, 64))
                x = x + x.matmul(weight, name="proj").map("tanh")
            kept.append(x)
        for layer, hidden in enumerate(kept):
            if layer != first_output:
                emit.add_output(f"h{layer}", hidden)
        return kept[first_output]

    return ModelFlow("m").input("x", Shape([1, 3, 64])).stage(stage)


@pytest.mark.parametrize("layer", [5, 7])
def test_cuda_graphs_can_be_switched_when_the_first_output_is_of_a_middle_layer(layer):
    with Session(equal_layers(layer), backend="numpy", isolate=False) as session:
        on, off = (
            session.compile(session.profile.with_class("CudaGraphs", x)) for x in (True, False)
        )
    (decision,) = (x for x in off.decisions if x.class_id == "cuda_graphs")
    assert (decision.status, decision.scope) == ("off", f"layer{layer}")
    assert (on.program.submits, off.program.submits) == (1, 16)
