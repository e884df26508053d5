"""Damage good files in seeded ways. Each must then work, or be refused by a `StudioError`.

Usage: python scripts/fuzz_readers.py [--rounds N] [--first SEED] [--keep FOLDER] [FILE ...]

With no files, it damages those of the tests. Exits with 1 if any gave another kind of error, or
took longer than a small file can need. The tests run the first few seeds.
"""

import argparse
import copy
import json
import random
import re
import runpy
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.lab.npz import read_arrays
from rlx_studio.profile.lint import lint

TESTS = Path(__file__).parent.parent / "tests"
CASES = TESTS / "oracle" / "cases"

_NUMBERS = (-(2**63), -2, -1, 0, 1, 2, 3, 5, 64, 255, 2**16, 2**24, 2**31, 2**40, 2**63 - 1)
_VALUES: tuple[object, ...] = (
    *_NUMBERS,
    10**400,
    0.5,
    1e-320,
    1e308,
    float("nan"),
    True,
    None,
    "",
    "\ud800",
    [],
    {},
)
_TOML_VALUES = ("0", "-1", "1e999", "nan", "9" * 5000, "true", "''", "[]", "{}", "[{}]", "07:32:00")
_HEADER_BYTES = 4096
_MAX_VALUES_TO_RUN = 10**7
_MAX_SECONDS, _MAX_MEMORY = 30, 4 << 30

Mutation = Callable[[bytes, random.Random], bytes]


class Target(NamedTuple):
    file: Path
    """It is damaged in a copy of its folder, if it is `part_of_folder`."""
    mutations: tuple[Mutation, ...]
    use: Callable[[Path], object]
    part_of_folder: bool = False


class Outcome(NamedTuple):
    seed: int
    damaged: bytes
    error: Exception | None
    seconds: float


def damage_bytes(data: bytes, rng: random.Random) -> bytes:
    """What a disk or a download does. Most formats keep their structure at one end."""
    near = rng.randrange(min(len(data), _HEADER_BYTES))
    at = rng.choice((near, near, len(data) - 1 - near, rng.randrange(len(data))))
    span = rng.choice((1, 4, 8, 64))
    number = rng.choice(_NUMBERS).to_bytes(8, "little", signed=True)[:span]
    return rng.choice(
        (
            data[:at],
            data[:at].ljust(len(data), b"\0"),
            data[:at] + data[at + span :],
            data[:at] + rng.randbytes(span) + data[at + span :],
            data[:at] + number + data[at + len(number) :],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
        )
    )


def damage_json(data: bytes, rng: random.Random) -> bytes:
    document = json.loads(data)
    places = list(_places(document))
    holder, key = rng.choice(places)
    other, other_key = rng.choice(places)
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = rng.choice((rng.choice(_VALUES), copy.deepcopy(other[other_key])))
    return json.dumps(document).encode()


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(holder, dict | list):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            yield from _places(holder[key])


def damage_safetensors(data: bytes, rng: random.Random) -> bytes:
    end = 8 + int.from_bytes(data[:8], "little")
    header = damage_json(data[8:end], rng)
    return len(header).to_bytes(8, "little") + header + data[end:]


def damage_toml(data: bytes, rng: random.Random) -> bytes:
    lines = data.decode().splitlines()
    at, other = rng.randrange(len(lines)), rng.choice(lines)
    retyped = re.sub(r"^\[(.*)\]$|=.*", rf"\1= {rng.choice(_TOML_VALUES)}", lines[at])
    lines[at] = rng.choice((retyped, retyped, other, "", f"[{lines[at]}]"))
    return "\n".join(lines).encode()


def damage_onnx(data: bytes, rng: random.Random) -> bytes:
    """One field of one message, so that the file still parses."""
    model = onnx.load_from_string(data)
    fields = list(_fields(model))
    kind = rng.choice(sorted({field.full_name for _, field, _ in fields}))
    alike = [each for each in fields if each[1].full_name == kind]
    (message, field, value), (_, _, other) = rng.choice(alike), rng.choice(alike)
    if rng.random() < 0.2:
        message.ClearField(field.name)
    elif field.is_repeated and (field.message_type or rng.random() < 0.3):
        del value[rng.randrange(len(value))]
    elif field.is_repeated:
        value[rng.randrange(len(value))] = _another(rng.choice(other), field, rng)
    elif not field.message_type:
        setattr(message, field.name, _another(other, field, rng))
    return bytes(model.SerializeToString())


def _fields(message: Any) -> Iterator[tuple[Any, Any, Any]]:
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _another(value: Any, field: Any, rng: random.Random) -> Any:
    if field.type == field.TYPE_INT64:
        return rng.choice(_NUMBERS)
    if field.type == field.TYPE_INT32:
        return rng.randrange(30)
    return damage_bytes(value, rng) if isinstance(value, bytes) and value else value


def use_model(source: Path) -> None:
    """A file may ask for any size, so only a small model is run."""
    with Session(source, backend="numpy", isolate=False) as session:
        model = session.model
        if tokenizer := model.tokenizer():
            tokenizer.decode([*tokenizer.encode("ab é").ids, *model.stop_tokens])
        step = model.workload(seq=2) if model.generates else session.workload
        if sum(node.type.size for node in model.graph(step).nodes) < _MAX_VALUES_TO_RUN:
            session.run(model.example_inputs(step))
        else:
            session.compile()


def use_folder(file: Path) -> None:
    use_model(file.parent)


def use_profile(file: Path) -> None:
    lint(file.read_text("utf-8", errors="replace"))
    profile = CompileProfile.from_toml_path(file)
    if CompileProfile.from_toml_str(profile.to_toml_str()) != profile:
        raise AssertionError("its export reads as another profile")


def target_for(file: Path) -> Target:
    if file.name.endswith((".index.json", "tokenizer.json", "generation_config.json")):
        return Target(file, (damage_bytes, damage_json), use_folder, part_of_folder=True)
    return {
        ".gguf": Target(file, (damage_bytes,), use_model),
        ".json": Target(file, (damage_bytes, damage_json, damage_json), use_model),
        ".npz": Target(file, (damage_bytes,), read_arrays),
        ".onnx": Target(file, (damage_bytes, damage_onnx, damage_onnx), use_model),
        ".safetensors": Target(file, (damage_bytes, damage_safetensors), use_folder, True),
        ".toml": Target(file, (damage_bytes, damage_toml), use_profile),
    }[file.suffix]


def one_of_each_format(scratch: Path) -> list[Path]:
    graph = runpy.run_path(str(TESTS / "models" / "rlx_file.py"))["llama"](layers=1)
    return [
        TESTS / "promises" / "released" / "format_1.rlx.toml",
        CASES / "llama" / "inputs.npz",
        CASES / "llama" / "config.json",
        CASES / "llama" / "model.safetensors",
        CASES / "llama_bf16_sharded" / "model.safetensors.index.json",
        CASES / "llama_gguf_q8_0" / "model.gguf",
        CASES / "onnx_convnet" / "model.onnx",
        graph.write(scratch / "llama.hir.json"),
    ]


def fuzz(file: Path, seeds: range) -> Iterator[Outcome]:
    target, good = target_for(file), file.read_bytes()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        if target.part_of_folder:
            shutil.copytree(file.parent, folder, dirs_exist_ok=True)
        for seed in seeds:
            rng, error = random.Random(f"{len(good)}:{seed}"), None
            damaged = rng.choice(target.mutations)(good, rng)
            (path := Path(folder, file.name)).write_bytes(damaged)
            start = time.process_time()
            try:
                target.use(path)
            except Exception as caught:
                error = caught
            yield Outcome(seed, damaged, error, time.process_time() - start)


def fault_in(outcome: Outcome) -> str | None:
    error = outcome.error
    if error and not isinstance(error, StudioError | MemoryError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        return (
            f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error!s:.200}"
        )
    if error and not str(error).isprintable():
        return f"a message that is not one line of text: {str(error)!r:.200}"
    return None


def _report(file: Path, seeds: range, keep: Path | None) -> int:
    counts, name = Counter[str](), f"{file.parent.name}/{file.name}"
    for outcome in fuzz(file, seeds):
        slow = f"took {outcome.seconds:.0f} s" if outcome.seconds > _MAX_SECONDS else None
        fault = fault_in(outcome) or slow
        counts["failed" if fault else "refused" if outcome.error else "worked"] += 1
        if fault:
            print(f"  {name}, seed {outcome.seed}: {fault}", flush=True)
        if fault and keep:
            keep.mkdir(parents=True, exist_ok=True)
            (keep / f"{file.parent.name}-{outcome.seed}-{file.name}").write_bytes(outcome.damaged)
    print(f"{name}: {', '.join(f'{n} {what}' for what, n in sorted(counts.items()))}", flush=True)
    return counts["failed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--rounds", type=int, default=200, help="for each file")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a folder for the files that fail")
    options = parser.parse_args()
    if sys.platform == "linux":  # A file may ask for more memory than there is, and is told so.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    seeds = range(options.first, options.first + options.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        others = sorted(x for name in ("config.json", "*.onnx") for x in CASES.glob(f"*/{name}"))
        files = options.files or dict.fromkeys([*one_of_each_format(Path(scratch)), *others])
        return int(sum(_report(file, seeds, options.keep) for file in files) > 0)


if __name__ == "__main__":
    sys.exit(main())
