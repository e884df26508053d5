import tomllib
from collections import Counter
from pathlib import Path


def test_classes_lists_switches_and_all_adds_the_rest_of_upstreams_names(cli):
    built = {entry["name"]: entry for entry in cli("classes", "--json").json}
    assert {entry["support"] for entry in built.values()} <= {"native", "substitute"}
    assert (built["MatMulBias"]["id"], built["MatMulBias"]["origin"]) == ("gemm_bias", "axonml")
    origins = Counter(entry["origin"] for entry in cli("classes", "--all", "--json").json)
    assert (origins["logos"], origins["axonml"]) == (86, 11)
    printed = [line.split()[0] for line in cli("classes").out.splitlines()[1:]]
    assert sorted(printed) == sorted(built)


def test_show_marks_what_differs_from_the_defaults(cli):
    out = cli("profile", "show", "llama32_decode", "--off", "add_norm").out
    assert "fusable*" in out
    assert "AddNorm off" in out


def test_an_exported_file_shows_the_edits_it_was_given(cli):
    edits = ("--set", "precision.compute=F16", "--off", "GemmBias", "--off", "rope")
    status, out, _ = cli("profile", "export", "encoder", *edits, "-o", "my.rlx.toml")
    assert status == 0
    assert "RLX_DISABLE_MATMUL_BIAS_FUSION=1" in out
    shown = cli("profile", "show", "my.rlx.toml", "--json").json
    changed = {s["key"]: s["value"] for s in shown["settings"] if s["value"] != s["default"]}
    assert changed == {"precision.compute": "f16"}
    assert {s["class"]: s["on"] for s in shown["switches"]} == {"gemm_bias": False, "rope": False}


def test_export_without_a_file_prints_only_toml(cli):
    _, out, err = cli("profile", "export", "llada2_diffusion")
    assert tomllib.loads(out)["fusion"]["skip"] is True
    assert "Upstream RLX reads" in err


def test_a_file_can_be_edited_in_place(cli):
    path = Path("my.rlx.toml")
    path.write_text("# mine\n[fusion]\nskip = true\n")
    record = cli("profile", "export", path, "--set", "fusion.skip=false", "-o", path, "--json").json
    assert path.read_text().startswith("# mine\n[fusion]\nskip = false\n")
    assert record["toml"] == path.read_text()
