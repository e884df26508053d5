"""`doctor`: what there is to run on, and how to get something if there is nothing."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from rlx_studio.cli.options import JsonOption, RayOption
from rlx_studio.cli.output import display, note, print_json, table
from rlx_studio.errors import CheckError, StudioError

_GPU_BACKEND = "wgpu"
_CAN_FETCH = sys.platform == "linux"
_FEATURES = "subgroups", "f16", "matrices", "timestamps"

_Adapters = list[dict[str, Any]]


def doctor(
    install: Annotated[
        bool, typer.Option("--install", help="If there is no adapter, fetch one without asking.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only what is fetched.")] = False,
    selftest: Annotated[
        bool, typer.Option("--selftest", help="Check every kind of kernel against the reference.")
    ] = False,
    adapter: Annotated[
        str | None,
        typer.Option(metavar="INDEX|NAME", help="The one to test or save. Default: the best."),
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="wgpu|dawn", help="The one whose adapter is tested or saved.")
    ] = _GPU_BACKEND,
    save_target: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the adapter, for --target.")
    ] = None,
    as_json: JsonOption = False,
    ray: RayOption = None,
) -> None:
    """List the adapters. On Linux with none, offer to fetch a software one."""
    from rlx_studio.ir.backend import find_backend

    if (adapter is not None or backend != _GPU_BACKEND) and not (selftest or save_target):
        flag = "--backend" if adapter is None else "--adapter"
        raise StudioError(f"{flag} names the one for --selftest to check, or for --save-target")
    if save_target:
        _save_target(save_target, backend, adapter, ray)
    adapters = _adapters() if ray is None else _cluster_adapters(ray)
    may_ask = not (quiet or as_json) and sys.stdin.isatty()
    if _CAN_FETCH and not _runs_wgsl(adapters) and (install or (may_ask and _agrees())):
        note("No usable adapter was found. Fetching lavapipe, which runs WGSL on the CPU.")
        note(find_backend(_GPU_BACKEND).install_adapter())
        adapters = _adapters_in_a_fresh_process()
    tested = _selftest(backend, adapter, ray) if selftest and _runs_wgsl(adapters) else None
    if as_json:
        print_json({"adapters": adapters} | ({"selftest": tested} if tested else {}))
    elif not quiet:
        _show(adapters)
        if tested:
            _show_selftest(tested)
    if not _runs_wgsl(adapters):
        raise CheckError(f"no adapter can run WGSL here. {_remedy(install)}")
    if tested and not tested["passed"]:
        raise CheckError(f"{tested['adapter']} failed the self-test, so its results may be wrong")


def _save_target(path: Path, backend: str, wanted: str | None, ray: str | None) -> None:
    from rlx_studio.files import write_whole
    from rlx_studio.ir.backend import find_backend, matching
    from rlx_studio.profile.targets import NamedTarget
    from rlx_studio.runtime.cluster import join

    if ray is None:
        adapter = find_backend(backend).choose(wanted)
    else:
        offered = [offer.adapter for offer in join(ray).offers(backend)]
        adapter = offered[matching(offered, wanted or "0")[0]]
    record = NamedTarget(str(adapter), adapter.target).to_record()
    write_whole(path, json.dumps(record, indent=2) + "\n")
    note(f"Wrote the target of {adapter} to {path}.")


def _selftest(backend: str, adapter: str | None, ray: str | None) -> dict[str, Any]:
    from rlx_studio.cli.progress import follow
    from rlx_studio.lab.selftest.runner import selftest

    result = follow(selftest(backend, adapter, ray))
    checks = [outcome._asdict() for outcome in result.outcomes]
    return {"adapter": str(result.adapter), "passed": result.passed, "checks": checks}


def _adapters() -> _Adapters:
    from rlx_studio.cli.json_output.results import adapter_record
    from rlx_studio.ir.backend import backend_names, find_backend

    return [
        adapter_record(index, adapter)
        for name in backend_names()
        for index, adapter in enumerate(find_backend(name).adapters())
    ]


def _cluster_adapters(address: str) -> _Adapters:
    from rlx_studio.cli.json_output.results import adapter_record
    from rlx_studio.runtime.cluster import join

    cluster = join(address)
    offers, free = cluster.offers(_GPU_BACKEND), cluster.free()
    return [
        adapter_record(index, x.adapter)
        | {"node": x.node, "gpus": x.gpus, "free": free.get(x.node_id, 0)}
        for index, x in enumerate(offers)
    ]


def _adapters_in_a_fresh_process() -> _Adapters:
    """A process that has looked for adapters cannot see a driver that is installed afterwards."""
    command = [sys.executable, "-P", "-m", "rlx_studio", "doctor", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if not result.stdout:
        raise StudioError(f"the fetched adapter does not start: {result.stderr.strip()}")
    adapters: _Adapters = json.loads(result.stdout)["adapters"]
    return adapters


def _runs_wgsl(adapters: _Adapters) -> bool:
    return any(adapter["backend"] == _GPU_BACKEND and not adapter["defect"] for adapter in adapters)


def _agrees() -> bool:
    question = "There is no usable adapter. Fetch a software one (about 75 MB) into your cache?"
    return typer.confirm(question, default=True, err=True)


def _remedy(tried_fetching: bool) -> str:
    if _CAN_FETCH and not tried_fetching:
        return "`rlx-studio doctor --install` fetches a software one; `--backend numpy` needs none."
    return "Install a Vulkan, Metal or DX12 driver, or use `--backend numpy`."


def _show(adapters: _Adapters) -> None:
    placed = ("node", "free") if any("node" in adapter for adapter in adapters) else ()
    rows = [
        (
            adapter["backend"],
            str(adapter["index"]),
            adapter["api"],
            "software" if adapter["software"] else "GPU",
            " ".join(feature for feature in _FEATURES if adapter[feature]),
            *([adapter["node"], f"{adapter['free']}/{adapter['gpus']}"] if placed else []),
            adapter["name"],
        )
        for adapter in adapters
    ]
    display(table(("backend", "adapter", "api", "kind", "features", *placed, "name"), rows))
    for adapter in (x for x in adapters if x["defect"] and x["backend"] == _GPU_BACKEND):
        print(f"\nAdapter {adapter['index']} is refused, since {adapter['defect']}.")
    if all(adapter["software"] for adapter in adapters):
        print("\nThere is no GPU among these, so times measured here are the CPU's.")
    elif not placed and (advice := _tensor_core_advice(adapters)):
        print(f"\n{advice}")


def _tensor_core_advice(adapters: _Adapters) -> str:
    """Only Dawn can tell whether a GPU has matrices. Those of Metal lack f32 sums of f16."""
    gpus = [x for x in adapters if not x["software"]]
    use = "`--backend dawn --set arithmetic.matmul=f16` speeds up long prompts and large batches"
    if able := [x["name"] for x in gpus if x["matrices"]]:
        return f"Dawn reaches the tensor cores of {able[0]}: {use}."
    likely = [x["name"] for x in gpus if x["api"] == "Vulkan" and x["f16"] and x["subgroups"]]
    if likely and all(x["backend"] != "dawn" for x in adapters):
        return f"If {likely[0]} has tensor cores, {use}. It needs `pip install 'rlx-studio[dawn]'`."
    return ""


def _show_selftest(tested: dict[str, Any]) -> None:
    verdicts = Counter(check["verdict"] for check in tested["checks"])
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(f"\nSelf-test of {tested['adapter']}: {counts}.")
    columns = "verdict", "name", "target", "detail"
    if rows := [[check[x] for x in columns] for check in tested["checks"] if check["detail"]]:
        display(table(columns, rows))
    if verdicts["lax"]:
        print("Lax: WGSL lets a driver mishandle infinities and NaN, and this one does so there.")
