from dataclasses import replace

import pytest
from rich.console import Console

from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Type
from rlx_studio.lab.measurement import Accuracy, Change, Measurement
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.views.tables import dumps
from rlx_studio.views.tables.decisions import decision_table
from rlx_studio.views.tables.lifetimes import bytes_alive, lifetimes

GPU = Adapter("wgpu", "Some GPU", "Vulkan", Target())
MEASURED = Measurement(GPU, 2.5, 2.0, (1.0, 0.75), timer_ms=0.001, provisional=False)


def lines(renderable):
    console = Console(width=140, color_system=None)
    with console.capture() as capture:
        console.print(renderable)
    return [" ".join(line.split()) for line in capture.get().splitlines()]


def test_decisions_fold_across_layers_but_not_across_outcomes(smollm):
    def decision(layer, status, reason=""):
        return Decision("add_norm", status, f"layer{layer}", "norm", reason, ("a", "b"), (layer,))

    decisions = (
        *(decision(layer, Status.FIRED) for layer in (0, 1, 2, 5)),
        *(decision(n, Status.DECLINED, f"layer{n}/[bold]sum has another reader") for n in (3, 4)),
    )
    assert lines(decision_table(map(RepeatedDecision, decisions))) == [
        "✓ AddNorm layer0-2,5/norm ×4",
        "a, b",
        "✗ AddNorm layer3-4/norm ×2",
        "declined: layer*/[bold]sum has another reader",
    ]


def test_the_fusion_dump_has_the_passes_log_when_verbose(smollm, compile_smollm):
    verbose = compile_smollm(smollm.profile.with_setting("passes.verbose", True))
    assert verbose.log[0] in lines(dumps.fusion_dump(verbose))


def test_kernels_are_grouped_by_name_with_time_share_and_rate(smollm):
    times = {"lm_head": 3.0, "attention": 0.1 / 3}
    launch_ms = tuple(times.get(launch.name, 0.0) for launch in smollm.program.launches)
    table = lines(dumps.kernel_table(smollm, replace(MEASURED, launch_ms=launch_ms), past=128))
    rows = {line.split()[0]: line.split()[1:] for line in table}
    # The head reads 49152 × 576 floats, 113 MB, in 3 ms.
    assert rows["lm_head"] == ["×1", "3,000", "━" * 10, "75%", "37.8"]
    runs, each, _, share, _ = rows["attention"]
    assert (runs, each, share) == ("×30", "33.3", "25%")
    assert "estimated" in table[-1]
    without_past = lines(dumps.kernel_table(smollm, replace(MEASURED, launch_ms=launch_ms)))
    assert without_past[0] == "kernel runs µs each share"


def test_unmeasured_kernels_show_their_classes_and_no_times(smollm):
    table = lines(dumps.kernel_table(smollm, None))
    assert table[0] == "kernel runs classes"
    assert "attention ×30 FlashDecode" in table


def test_the_memory_dump_counts_the_caches(smollm):
    # Keys and values of 30 layers: 256 rows of 192 floats each.
    assert "state 60 11.2 MiB" in lines(dumps.memory_dump(smollm))


def test_the_summary_keeps_step_and_kernels_apart():
    assert lines(dumps.summary(MEASURED)) == [
        "adapter Some GPU (Vulkan)",
        "step 2.50 ms",
        "GPU 2.00 ms",
        "kernels 1.75 ms, 0.250 ms unexplained",
    ]


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        ({"provisional": True}, "step 2.50 ms provisional"),
        ({"launch_ms": None}, "kernels not timed"),
        (
            {"host_clock": True},
            "kernels 1.75 ms (by the host's clock: no timestamps), 0.250 ms unexplained",
        ),
        ({"accuracy": Accuracy(2e-3, 1e-4)}, "step 2.50 ms of a wrong result"),
        (
            {"accuracy": Accuracy(2e-6, 1e-4, flips=2)},
            "error 2.0e-06 ✓ within 1e-04, 2 expert choices flipped",
        ),
        (
            {"change": Change(2.0, 0.5, 0.25, 0.75)},
            "change +0.500 ms, 25.0% slower (99%: +0.250 to +0.750 ms)",
        ),
        (
            {"change": Change(2.0, 0.5, -0.25, 1.25)},
            "change no measurable change (99%: −0.250 to +1.25 ms)",
        ),
        ({"accuracy": Accuracy(2e-6, 1e-4)}, "error 2.0e-06 ✓ within 1e-04"),
        ({"accuracy": Accuracy(float("nan"), 1e-4)}, "error nan ✗ over 1e-04"),
        (
            {"adapter": replace(GPU, target=Target(software=True))},
            "software adapter: CPU times, no guide to a GPU's",
        ),
    ],
)
def test_the_summary_qualifies_its_figures(difference, expected):
    assert expected in lines(dumps.summary(replace(MEASURED, **difference)))


def test_the_peak_is_the_most_that_temporaries_hold_during_one_launch():
    builder = Builder()
    wide = builder.input("x", Type((256,))).map("exp", name="a")
    y = wide.map("tanh", name="b").map("add", wide, name="c").map("neg", name="d")
    unfused = CompileProfile().with_setting("fusion.skip", True)
    program = compile_graph(builder.finish({"y": y}), unfused, "prefill", Target()).program
    assert bytes_alive(program) == [1024, 2048, 3072, 1024]
    assert "3.00 KiB, during c" in lifetimes(program).plain
