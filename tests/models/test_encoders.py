"""The families without a cache, interpreted in NumPy, against what their libraries computed."""

import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rlx_studio.errors import StudioError
from rlx_studio.ir.leaves import Param
from rlx_studio.models.open import open_model
from rlx_studio_numpy.interpreter import interpret
from support.graphs import assert_close
from support.oracle import CASES, Case

PRESETS = {
    **dict.fromkeys(["bert", "roberta", "mpnet", "nomic_bert"], "encoder"),
    **dict.fromkeys(["vit", "dinov2", "dinov2_resized", "siglip_vision"], "encoder"),
    **dict.fromkeys(["resnet", "resnet_basic"], "encoder"),
    "sam_vision": "sam_encoder",
    "sam2_vision": "sam2",
    "sam2_memory_attention": "sam2_memory_attention",
    "sam3_vit": "sam3",
    "sam3_vision": "sam3",
    "flux2": "flux2",
}


def run(model, inputs):
    workload, arrays = model.bind(inputs)
    return interpret(model.graph(workload), arrays)


def assert_matches(outputs, name):
    expected, tolerance = Case(name).expected, 3e-4 if name == "flux2" else 1e-4
    assert list(outputs) == list(expected)
    for key, values in expected.items():
        assert_close(outputs[key], values, tolerance)


def config_of(name):
    return json.loads((CASES / name / "config.json").read_text())


@pytest.fixture
def variant(tmp_path):
    """Opens a case with another config, and with its tensors under a prefix."""

    def open_variant(name, config, prefix=""):
        (weights,) = (CASES / name).glob("*.safetensors")
        tensors = {prefix + key: tensor for key, tensor in load_file(weights).items()}
        save_file(tensors, tmp_path / weights.name)
        (tmp_path / "config.json").write_text(json.dumps(config))
        return open_model(tmp_path)

    return open_variant


@pytest.mark.parametrize("name", PRESETS)
def test_outputs_match_the_reference(name):
    assert_matches(run(open_model(CASES / name), Case(name).inputs), name)


@pytest.mark.parametrize("name", ["mpnet", "dinov2_resized", "sam2_vision", "sam3_vit"])
def test_a_step_and_its_computed_tables_survive_pickling(name):
    model = open_model(CASES / name)
    workload, arrays = model.bind(Case(name).inputs)
    step, graph = pickle.loads(pickle.dumps((workload, model.graph(workload))))
    assert {step} == {workload}
    assert_matches(interpret(graph, arrays), name)


@pytest.mark.parametrize("name", PRESETS)
def test_a_config_alone_runs_on_its_own_example_inputs(name):
    model = open_model(CASES / name / "config.json")
    workload = model.workload(batch=2, seq=8 if name == "flux2" else None)
    assert model.preset(workload) == PRESETS[name]
    first, *_ = run(model, model.example_inputs(workload)).values()
    rows = first.reshape(2, -1)
    assert np.isfinite(rows).all() and np.abs(rows[0] - rows[1]).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "model_type", "prefix"),
    [
        ("siglip_vision", "siglip", "vision_model."),
        ("sam_vision", "sam", ""),
        ("sam2_vision", "sam2", "vision_encoder."),
        ("sam2_vision", "sam2_video", "vision_encoder."),
        ("sam3_vision", "sam3", "vision_encoder."),
        ("sam3_vision", "sam3_video", "detector_model.vision_encoder."),
    ],
)
def test_a_whole_model_opens_as_its_image_encoder(variant, name, model_type, prefix):
    config = {"vision_config": config_of(name), "text_config": {"hidden_size": 7}}
    if model_type == "sam3_video":
        config = {"detector_config": config}
    if model_type == "sam2_video":
        config["architectures"] = ["Sam2VideoModel"]
    model = variant(name, config | {"model_type": model_type}, prefix)
    assert_matches(run(model, Case(name).inputs), name)


@pytest.mark.parametrize(
    ("name", "section", "leftovers"),
    [
        ("bert", None, {"pooler_fc_size": 768, "sbert_ce_default_activation_function": "Identity"}),
        ("sam_vision", None, {"intermediate_size": 6144, "projection_dim": 512}),
        ("sam2_vision", "backbone_config", {"add_cross_attention": False, "num_beams": 1}),
    ],
)
def test_keys_that_published_configs_carry_unused(variant, name, section, leftovers):
    config = config_of(name)
    (config[section] if section else config).update(leftovers)
    assert_matches(run(variant(name, config), Case(name).inputs), name)


def test_xlm_roberta_under_a_head(variant):
    model = variant("roberta", config_of("roberta") | {"model_type": "xlm-roberta"}, "roberta.")
    assert_matches(run(model, Case("roberta").inputs), "roberta")


def test_nomic_bert_in_its_first_spelling(variant):
    new = config_of("nomic_bert")
    old = {
        "model_type": "nomic_bert",
        "vocab_size": new["vocab_size"],
        "n_embd": new["hidden_size"],
        "n_head": new["num_attention_heads"],
        "n_layer": new["num_hidden_layers"],
        "n_inner": new["intermediate_size"],
        "layer_norm_epsilon": new["layer_norm_eps"],
        "rotary_emb_base": new["rope_parameters"]["rope_theta"],
        "rotary_emb_fraction": 1.0,
        "activation_function": "swiglu",
        "prenorm": False,
    }
    assert_matches(run(variant("nomic_bert", old), Case("nomic_bert").inputs), "nomic_bert")


def test_flux2_from_shards_and_with_ids_for_each_image(tmp_path):
    case, name = Case("flux2"), "diffusion_pytorch_model.safetensors"
    shutil.copyfile(case.path / "config.json", tmp_path / "config.json")
    shutil.copyfile(case.path / name, tmp_path / "part.safetensors")
    index = {"weight_map": dict.fromkeys(load_file(case.path / name), "part.safetensors")}
    (tmp_path / f"{name}.index.json").write_text(json.dumps(index))
    ids = {key: np.stack([case.inputs[key]] * 3) for key in ("img_ids", "txt_ids")}
    assert_matches(run(open_model(tmp_path), case.inputs | ids), "flux2")


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("bert", "attention_window", 64),
        ("roberta", "pad_token_id", 500),
        ("mpnet", "relative_attention_num_buckets", 64),
        ("nomic_bert", "prenorm", True),
        ("nomic_bert", "rope_parameters.rope_type", "dynamic"),
        ("nomic_bert", "rope_parameters.partial_rotary_factor", 0.5),
        ("vit", "architectures", ["ViTForMaskedImageModeling"]),
        ("vit", "image_size", 2),
        ("vit", "patch_size", [2, 2, 2]),
        ("dinov2", "num_register_tokens", 4),
        ("siglip_vision", "hidden_act", "mish"),
        ("resnet", "layer_type", "preactivation"),
        ("resnet", "hidden_sizes", [8, 16]),
        ("sam_vision", "hidden_size", 37),
        ("sam2_vision", "fpn_kernel_size", 3),
        ("sam2_vision", "backbone_config.query_stride", [3, 3]),
        ("sam2_vision", "backbone_config.use_rope", True),
        ("sam2_memory_attention", "memory_attention_hidden_size", 22),
        ("sam2_memory_attention", "memory_attention_window", 4),
        ("sam3_vit", "image_size", [35, 70]),
        ("sam3_vision", "scale_factors", [3.0]),
        ("flux2", "axes_dims_rope", [2, 4]),
        ("flux2", "_class_name", "AutoencoderKL"),
    ],
)
def test_a_config_that_would_change_the_maths_is_refused_by_name(variant, name, path, value):
    section = config = config_of(name)
    *sections, key = path.split(".")
    for part in sections:
        section = section[part]
    section[key] = value
    with pytest.raises(StudioError, match=f"config.json: {path} is"):
        variant(name, config)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mpnet", {"attention_mask": np.full((2, 120), -1e4)}, "only 0 and 1"),
        ("mpnet", {"token_type_ids": np.zeros((2, 120))}, "token_type_ids"),
        ("vit", {"pixel_values": np.zeros((3, 30, 30))}, r"not \[batch, channels, height, width"),
        ("vit", {"pixel_values": np.zeros((1, 30, 30, 3))}, "or more, not 30×3"),
        ("resnet", {"pixel_values": np.zeros((1, 4, 32, 32))}, r"needs \[1, 3, 32, 32\]"),
        ("sam_vision", {"pixel_values": np.zeros((1, 3, 40, 40))}, "of 35×35, not 40×40"),
        ("sam2_vision", {"pixel_values": np.zeros((1, 3, 48, 64))}, "multiples of 32×32"),
        ("sam2_memory_attention", {"num_object_pointer_tokens": 5}, "whole frames of 9"),
        ("sam2_memory_attention", {"current_vision_features": np.ones((4, 2, 20))}, "9 tokens"),
        ("flux2", {"txt_ids": np.zeros((2, 4))}, "'txt_ids' has shape"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(name, change, message):
    with pytest.raises(StudioError, match=message):
        open_model(CASES / name).bind(Case(name).inputs | change)


def test_roberta_counts_the_positions_that_padding_takes():
    rows = config_of("roberta")["max_position_embeddings"]
    model = open_model(CASES / "roberta")
    assert np.isfinite(run(model, {"input_ids": np.full((1, rows - 2), 5)})["pooler_output"]).all()
    with pytest.raises(StudioError, match=f"at most {rows - 2} tokens"):
        model.workload(seq=rows - 1)


@pytest.mark.parametrize(
    ("sample", "preset", "step"),
    [
        ("vit-base", "encoder", "224×224 image"),
        ("resnet-50", "encoder", "224×224 image"),
        ("sam-vit-base", "sam_encoder", "1024×1024 image"),
        ("sam2-hiera-tiny", "sam2", "1024×1024 image"),
        ("sam3-vit", "sam3", "1008×1008 image"),
        ("flux2-dev", "flux2", "1024 image and 512 text tokens"),
        (
            "sam2-memory-attention",
            "sam2_memory_attention",
            "4096 tokens over 7 frames and 64 pointer tokens",
        ),
    ],
)
def test_a_sample_has_its_preset_and_step(sample, preset, step):
    model = open_model(sample)
    workload = model.workload()
    assert (model.preset(workload), str(workload)) == (preset, step)
    assert model.graph(workload).outputs


@pytest.mark.parametrize(
    ("sample", "layers"),
    [
        ("vit-base", (0, 11)),
        ("resnet-50", (1, 2)),
        ("sam-vit-base", (0, 10)),
        ("sam2-hiera-tiny", (4, 6)),
        ("sam2-memory-attention", (0, 3)),
        ("sam3-vit", (0, 30)),
        ("flux2-dev", (0, 7)),
        ("flux2-dev", (8, 55)),
    ],
)
def test_like_layers_are_identical_node_for_node(sample, layers):
    model = open_model(sample)
    nodes = model.graph(model.workload()).nodes

    def structure(index):
        inside = [node for node in nodes if node.scope.partition("/")[0] == f"layer{index}"]
        first = inside[0].id
        return [
            (
                Param if isinstance(node.op, Param) else node.op,
                [max(x - first, -1) for x in node.inputs],
                (node.id - first, node.scope.partition("/")[2], node.name, node.type),
            )
            for node in inside
        ]

    assert structure(layers[0]) == structure(layers[1])
