"""Tests on two real nodes, on lavapipe. `test_on_ray.py` runs them under `.ci/loopback`."""

import json
import os
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

import rlx_studio
from benchmarks.ray_cluster import require_loopback
from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.cli import main
from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.context import Context
from rlx_studio.lab.plugins import load_plugins
from support.experiments import projection
from support.oracle import Case
from support.readers import PROSE, blocky_llama

pytestmark = pytest.mark.ray

SKIP = CompileProfile().with_setting("fusion.skip", True)


def error_from_the_oracle(session):
    case = Case("llama")
    got, expected = session.run(case.inputs)["logits"], case.expected["logits"]
    return np.abs(got - expected).max() / np.abs(expected).max()


def test_a_run_matches_the_oracle_with_no_shared_disk_and_weights_go_once(cluster, tmp_path):
    import ray

    private = str(cluster.private)
    assert os.listdir(private)  # noqa: PTH208
    assert ray.get(ray.remote(lambda: list(Path(private).iterdir())).remote()) == []
    with Session(cluster.llama, ray=cluster.address) as session:
        assert error_from_the_oracle(session) < 1e-4
        assert session.verify().result().accuracy.passed
        sent = cluster.chunks()
        session.profile = session.profile.with_setting("precision.compute", "bf16")
        assert 1e-4 < error_from_the_oracle(session) < 0.1
        session._connection.host.lease.doubt_weights()
        with Session(shutil.copytree(cluster.llama, tmp_path / "copy"), ray=session) as copy:
            assert error_from_the_oracle(copy) < 1e-4
        assert cluster.chunks() == sent != {}
        assert session.generate([1, 2], 2).tokens


def test_plug_ins_edited_kernels_and_texts_reach_the_node(cluster, tmp_path):
    plugin = Path(__file__).parents[2] / "sample_models" / "plugins" / "proj_residual.py"
    with load_plugins(plugin), Session(cluster.llama, ray=cluster.address) as session:
        plain = session.profile
        session.profile = plain.with_class("ProjResidual", True)
        assert "proj_residual" in fired(session.compile())
        assert session.verify().result().accuracy.passed

        session.profile = plain
        names = [x.name for x in session.compile().program.launches]
        generated = session.kernel_file(session.compile(), names.index("down_proj")).text
        for result, is_right in ("sum", True), ("sum * 1.5", False):
            session.profile = plain.with_kernel(projection(generated, result))
            assert session.verify().result().accuracy.passed is is_right

        (text := tmp_path / "text.txt").write_text(PROSE)
        with Session(blocky_llama(tmp_path / "model"), ray=session) as reader:
            exact = reader.quality(text, window=32, max_tokens=32).result()
            reader.profile = reader.profile.with_setting("storage.weights", "q4_0")
            rounded = reader.quality(text, window=32, max_tokens=32).result()
        assert 100 * abs(exact.kl.mean) < rounded.kl.mean


def test_two_users_get_their_own_weights_and_a_third_is_told_that_none_is_free(cluster, tmp_path):
    other = shutil.copytree(cluster.llama, tmp_path / "llama")
    tensors = load_file(other / "model.safetensors")
    tensors["model.norm.weight"] = -tensors["model.norm.weight"]
    save_file(tensors, other / "model.safetensors")
    case = Case("llama")
    with Session(cluster.llama, ray=cluster.address) as ours:
        assert error_from_the_oracle(ours) < 1e-4
        inputs, out = case.path / "inputs.npz", tmp_path / "out.npz"
        theirs = cluster.command("run", other, "--inputs", inputs, "-o", out)
        assert (theirs.communicate()[1], theirs.returncode) == ("", 0)
        np.testing.assert_allclose(np.load(out)["logits"], -case.expected["logits"], atol=1e-3)
        assert error_from_the_oracle(ours) < 1e-4
        cluster.wait_for_free(1)
        with (
            Session(cluster.llama, ray=cluster.address),
            pytest.raises(StudioError, match=r"no adapter is free at .*llvmpipe"),
        ):
            Session(cluster.llama, ray=cluster.address)


def test_the_loser_of_a_race_for_a_gpu_is_told_that_none_is_free(cluster, monkeypatch):
    from rlx_studio.runtime.cluster import join

    joined = join(cluster.address)
    stale = joined.free()
    with Session(cluster.llama, ray=cluster.address, adapter="0"):
        monkeypatch.setattr(joined, "free", lambda: dict(stale))
        with pytest.raises(StudioError, match="no adapter is free"):
            Session(cluster.llama, ray=cluster.address, adapter="0")
        monkeypatch.undo()


def test_doctor_lists_each_node_s_adapter_and_an_index_picks_it(cluster, capfd):
    assert main(["doctor", "--ray", cluster.address, "--json"]) == 0
    adapters = json.loads(capfd.readouterr().out)["adapters"]
    assert [(x["gpus"], x["free"], x["software"]) for x in adapters] == [(1, 1, True)] * 2
    with Session(cluster.llama, ray=cluster.address, adapter="1") as session:
        assert session._connection.place == f"GPU 0 of node {adapters[1]['node']}"


@pytest.fixture
def places(monkeypatch):
    """Where each race and each comparison began."""
    seen = []
    for name in ("race", "compare"):

        def noting(context, *arguments, real=getattr(Context, name), **options):  # noqa: B008
            seen.append(context.place)
            return real(context, *arguments, **options)

        monkeypatch.setattr(Context, name, noting)
    return seen


def test_an_ablation_uses_both_nodes(cluster, places):
    with Session(cluster.llama, ray=cluster.address) as session:
        ablation = session.ablate(["AddNorm", "MergedQkv"]).result()
        cluster.wait_for_free(1)
    assert ablation.complete and all(row.change for row in ablation.classes)
    assert len(set(places)) == 2


def test_a_spread_search_outlives_the_node_that_it_began_on(cluster, places, capfd):
    from rlx_studio.runtime.cluster import join

    nodes = [x.node_id for x in join(cluster.address).offers("wgpu")]
    second = str(nodes.index(cluster.second))
    with Session(cluster.llama, profile=SKIP, ray=cluster.address, adapter=second) as session:
        doomed, study, races = session._connection.place, session.tune(600), None
        with pytest.warns(match="the cluster lost GPU 0 of node .* done again"):
            for _ in study:
                if races is None and len(set(places)) == 2:
                    races = len(places)
                    cluster.remove_node(cluster.second)
                elif races and session._connection.hosts[0].lease.place != doomed:
                    study.stop()
        tuning = study.result()
        assert places[-1] != doomed
        session.profile = tuning.profile
        assert session.check().result().passed
    assert capfd.readouterr().out == ""
    cluster.second = cluster.add("second")


async def test_a_toggle_in_the_tui_is_measured_on_the_node(cluster, studio):
    async with studio(cluster.llama, backend="wgpu", ray=cluster.address) as user:
        loop = user.workbench.controller.loop
        before, sent = loop.measurement, cluster.chunks()
        await user.find_class("MergedQkv")
        await user.press("space")
        await user.settle()
        after = loop.measurement
        assert after.accuracy.passed and after.change
        assert len(after.launch_ms) > len(before.launch_ms)
        assert "[ ] MergedQkv" in user.screen and "vs previous" in user.screen
        assert cluster.chunks() == sent != {}
        cluster.wait_for_free(1)


def test_a_matrix_resumes_after_ctrl_c(cluster, tmp_path, capfd):
    plan, cells = tmp_path / "plan.toml", tmp_path / "plan-results" / "cells"
    shapes = "[{past = 1}, {phase = 'prefill', seq = 2}]"
    plan.write_text(f"study = 'bench'\nmodels = ['{cluster.llama}']\nshapes = {shapes}")
    user = cluster.command("matrix", plan, "--json")
    while user.poll() is None and not list(cells.glob("*.json")):
        time.sleep(0.05)
    user.send_signal(signal.SIGINT)
    first = json.loads(user.communicate()[0])["rows"]
    assert ([x["status"] for x in first], user.returncode) == (["done", "not run"], 1)
    assert main(["matrix", str(plan), "--ray", cluster.address, "--json"]) == 0
    second = json.loads(capfd.readouterr().out)
    assert (second["resumed"], second["rows"][0]) == (1, first[0])
    assert second["rows"][1]["step_ms"] > 0


def test_ctrl_c_leaves_no_actor(cluster, tmp_path):
    user = cluster.command("tune", cluster.llama, "-o", tmp_path / "out.toml", "--budget", 600)
    cluster.wait_for_free(0)
    while len(workers := cluster.workers()) < 2:
        assert user.poll() is None
        time.sleep(0.2)
    actors = [worker.parent() for worker in workers]
    user.send_signal(signal.SIGINT)
    assert user.stderr.readline().startswith("Finishing")
    user.send_signal(signal.SIGINT)
    assert (user.communicate()[1], user.returncode) == ("", 130)
    assert psutil.wait_procs(actors + workers, timeout=120)[1] == []


def test_a_node_with_another_studio_is_named_and_left_out(cluster, tmp_path):
    from rlx_studio.runtime.cluster import join

    copy = shutil.copytree(Path(rlx_studio.__file__).parent, tmp_path / "rlx_studio")
    with (copy / "errors.py").open("a") as file:
        file.write("# Another commit.\n")
    node = cluster.add("third", PYTHONPATH=tmp_path)
    try:
        with (
            pytest.warns(
                match=f"leaving out node .*/{node[:6]}: it has Studio .* install the same"
            ),
            Session(cluster.llama, ray=cluster.address) as session,
        ):
            assert error_from_the_oracle(session) < 1e-4
        assert len(join(cluster.address).offers("wgpu")) == 2
    finally:
        cluster.remove_node(node)


def test_a_user_without_the_token_is_told_so(cluster):
    user = cluster.command("doctor", RAY_AUTH_TOKEN="not the token")
    *_, message = user.communicate()[1].splitlines()  # Ray logs each refusal itself.
    assert "wants its token" in message and user.returncode == 2


def test_a_machine_with_no_node_is_told_how_to_join(cluster):
    user = cluster.command("doctor", under=["unshare", "--pid", "--fork", "--mount-proc"])
    assert f"run `ray start --address {cluster.address} --num-gpus 0`" in user.communicate()[1]


def test_no_cluster_at_the_address(cluster, monkeypatch):
    require_loopback()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(cluster, "address", address := f"127.0.0.1:{closed.getsockname()[1]}")
        user = cluster.command("bench", cluster.llama)
        monkeypatch.undo()
        said = user.communicate()[1]
    assert said == f"rlx-studio: no Ray cluster at {address}: Connection refused\n"
