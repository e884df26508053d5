"""Savings: what each format and each lossy setting gains, in bytes or in measured time."""

from collections.abc import Iterator, Sequence
from functools import partial

from rlx_studio.compiler.passes.quantise import Matrix
from rlx_studio.lab.class_switches import switched
from rlx_studio.lab.context import Context, if_it_runs
from rlx_studio.lab.quality.ladder import values_in
from rlx_studio.lab.tuning.candidates import Candidate, setting
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import LOSSY_SETTINGS, WeightStorage

_INT8_CACHE = Candidate(
    "KvCacheQuant on", partial(switched, class_id="kv_cache_quant", on=True, phase=None)
)


def cache_savings(context: Context, base: CompileProfile) -> Iterator[tuple[Candidate, float]]:
    """The bytes that an int8 cache saves at this step's capacity. No arithmetic saves any."""
    plain, packed = (
        sum(x.type.nbytes for x in context.compile(profile).program.buffers if x.state)
        for profile in (base, _INT8_CACHE.apply(base))
    )
    if packed < plain:
        yield _INT8_CACHE, plain - packed


def timed_settings(context: Context, base: CompileProfile) -> Iterator[tuple[Candidate, float]]:
    """The milliseconds that each saves a model in Q8_0. Of one key's values, the best is given."""
    packed = base.with_setting("storage.weights", "q8_0")
    rivals = {"cache": [_INT8_CACHE]}
    for key, value in LOSSY_SETTINGS:
        if key not in ("storage.weights", "precision.compute"):
            rivals.setdefault(key, []).append(setting(key, value))
    for moves in rivals.values():
        gains = [(move, gain_ms(context, move.apply(packed), packed)) for move in moves]
        yield max(gains, key=lambda each: each[1])


def timed_formats(
    context: Context, base: CompileProfile, found: Sequence[Matrix]
) -> Iterator[tuple[WeightStorage, float]]:
    """The milliseconds that each format saves on one value, from steps with it in every matrix."""
    for format in WeightStorage:
        values = values_in(x for x in found if x.multiplied and x.fits(format))
        if values and format != "as_loaded":
            uniform = base.with_setting("storage.weights@*", format)
            yield format, gain_ms(context, uniform, base) / values


def gain_ms(context: Context, profile: CompileProfile, baseline: CompileProfile) -> float:
    """Zero unless it is faster beyond noise."""
    with if_it_runs("a lossy setting"):
        ours, theirs = context.compile(profile), context.compile(baseline)
        if context.fingerprint(ours) != context.fingerprint(theirs):
            _, change = context.compare(ours, theirs, among=1)
            return -change.delta_ms if change.high_ms < 0 else 0.0
    return 0.0
