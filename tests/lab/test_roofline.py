import pytest

from rlx_studio import Session
from rlx_studio.lab.studies.roofline import Ceilings, LaunchCost, bounded
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.lab.timing.flops import operations
from support.graphs import Sketch


def test_a_matmul_is_counted_as_by_hand():
    sketch = Sketch()
    product = sketch.random(8, 32)[0].matmul(sketch.weight(16, 32)[0])
    (launch,) = sketch.compile(product).program.launches
    assert operations(launch, past=0) == 2 * 8 * 16 * 32
    assert bytes_moved(launch, past=0) == 4 * (8 * 32 + 16 * 32 + 8 * 16)


@pytest.mark.parametrize(
    ("nbytes", "count", "bound", "floor_ms"),
    [
        (10**3, 10**3, "launch", 0.002),
        (10**9, 10**9, "memory", 10),
        (10**6, 10**9, "arithmetic", 1),
    ],
)
def test_the_slowest_ceiling_is_the_bound(nbytes, count, bound, floor_ms):
    cost = bounded(LaunchCost(nbytes, count, ms=20), Ceilings(0.002, 100, 1000))
    assert (cost.bound, cost.floor_ms) == (bound, pytest.approx(floor_ms))
    assert cost.gb_per_s == pytest.approx(nbytes / 1e9 / 0.02)


@pytest.mark.parametrize("arithmetic", ["f32", "f16"])
def test_a_kernel_is_set_against_the_ceiling_of_its_own_arithmetic(arithmetic):
    with Session("exemplar:GemmBias", backend="dawn", isolate=False) as session:
        session.profile = session.profile.with_setting("arithmetic.matmul", arithmetic)
        analysis = session.analyse(session.compile(), session.measure(verify=False)).result()
    (cost,), ceilings = analysis.launches, analysis.ceilings
    rate = ceilings.matrix_gflop_per_s if arithmetic == "f16" else ceilings.gflop_per_s
    alone = bounded(cost._replace(nbytes=0), ceilings._replace(launch_ms=0))
    assert alone.floor_ms == pytest.approx(cost.operations / rate / 1e6)
