"""Studio's mix of formats against llama.cpp's Q4_K_M of the same size, judged by llama.cpp.

    python -m benchmarks.llama_cpp_mix FOLDER TEXT UNSEEN

Both rank the weights of SmolLM2-135M-Instruct on TEXT, and `llama-perplexity` gives each file's KL
on UNSEEN. FOLDER receives about 1.3 GB. llama.cpp's programs must be on the PATH. Exits with 1
unless the mix has the lower KL, and its exported options give every tensor the same type.
"""

import argparse
import json
import re
import subprocess
import sys
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from benchmarks.figure import Figure, print_table
from rlx_studio import CompileProfile
from rlx_studio.compiler.passes.quantise import quantise_weights
from rlx_studio.compiler.pipeline import simplified
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import BufferType
from rlx_studio.ir.weights import Weight
from rlx_studio.lab.quality import search
from rlx_studio.lab.quality.ladder import Ladder, bytes_saved
from rlx_studio.lab.quality.llama_cpp import BASE_TYPE, quantize_options
from rlx_studio.lab.quality.sensitivity import PASS_TOKENS, Sensitivity
from rlx_studio.lab.quality.text import Text, cut_windows
from rlx_studio.models.model import Model
from rlx_studio.models.open import open_model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK = 512


def weights_under(model: Model, profile: CompileProfile) -> list[Weight]:
    graph = simplified(model.graph(model.workload()), profile)
    nodes = quantise_weights(graph, profile.storage, profile.mix).nodes
    return [node.op.weight for node in nodes if isinstance(node.op, Param)]


def write_gguf(path: Path, folder: Path, weights: Iterable[Weight]) -> Path:
    """Block formats are written byte for byte as Studio holds them, and the rest as F32."""
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary = gguf.BpeVocab(folder).vocab
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.__getitem__))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for weight in weights:
        if name := names.get_name(weight.name, [".weight"]):
            packed = weight.format.block.values > 1
            rows = weight.encoded() if packed else weight.load().astype(np.float32)
            if re.search(r"attn_[qk]\.", name):  # llama.cpp rotates adjacent pairs, not halves.
                rows = rows.reshape(-1, 2, half_head, rows.shape[1]).swapaxes(1, 2)
                rows = rows.reshape(weight.shape[0], -1)
            kind = gguf.GGMLQuantizationType[weight.format.name if packed else "F32"]
            writer.add_tensor(name, rows, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def mix_within(model: Model, text: Text, matrix_bytes: int) -> CompileProfile:
    """The first rung of `tune`'s ladder whose matrices take no more than this."""
    windows = cut_windows(model, text, search.WINDOW, search.MIN_WINDOWS)
    sensitivity = Sensitivity(model, CompileProfile(), windows.shape[1])
    for window in search.ranking_windows(windows):
        sensitivity.observe(window)
    ladder = Ladder(CompileProfile(), sensitivity, bytes_saved)
    loaded = sum(BufferType(x.weight.shape, x.weight.format).nbytes for x in sensitivity.matrices)
    return ladder.profile(bisect_left(ladder.saving, loaded - matrix_bytes))


def matrices_of(path: Path) -> list[gguf.ReaderTensor]:
    return sorted(
        (x for x in gguf.GGUFReader(path).tensors if len(x.shape) > 1), key=lambda x: x[0]
    )


def llama(program: str, *arguments: object) -> str:
    command = [f"llama-{program}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "text", "unseen"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CHUNK} tokens of UNSEEN")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    folder: Path = given.folder
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    model, running = open_model(MODEL), ("-c", CHUNK, "-b", CHUNK, "-t", given.threads)
    exact = write_gguf(folder / "f32.gguf", source, weights_under(model, CompileProfile()))

    def quantised(name: str, kind: str, *options: object) -> Path:
        llama("quantize", *options, exact, folder / f"{name}.gguf", kind, given.threads)
        return folder / f"{name}.gguf"

    imatrix, chunks = folder / "imatrix.gguf", search.RANKING_WINDOWS * PASS_TOKENS // CHUNK
    llama("imatrix", "-m", exact, "-f", given.text, "-o", imatrix, "--chunks", chunks, *running)
    theirs = quantised("q4_k_m", "Q4_K_M")
    mix = mix_within(model, Text.read(given.text), sum(x.n_bytes for x in matrices_of(theirs)))
    mix.save(folder / "mix.rlx.toml")
    ours, options = folder / "mix.gguf", quantize_options(mix).options
    exported = quantised("exported", BASE_TYPE, *options)
    files = {
        "Q4_K_M": theirs,
        "Q4_K_M, with an imatrix": quantised("q4_k_m-imatrix", "Q4_K_M", "--imatrix", imatrix),
        "Studio's mix": write_gguf(ours, source, weights_under(model, mix)),
        "The exported options": exported,
        "The exported options, with an imatrix": quantised(
            "exported-imatrix", BASE_TYPE, *options, "--imatrix", imatrix
        ),
    }

    judging = "--kl-divergence-base", folder / "f32.logits", *running
    llama("perplexity", "-m", exact, "-f", given.unseen, "--chunks", given.chunks, *judging)
    figures: list[Figure] = []
    for name, path in files.items():
        report = llama("perplexity", "-m", path, "--kl-divergence", *judging)
        kl, error = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)[0]
        top1 = re.findall(r"Same top p: +(\S+)", report)[0]
        nbytes = sum(x.n_bytes for x in matrices_of(path))
        beside = f"± {error}; top-1 {top1}%; {nbytes:,} bytes of matrices"
        target = figures[0].value if path == ours else None
        figures.append(Figure(f"KL of {name}", float(kl), "", target, beside=beside))
    pairs = zip(matrices_of(ours), matrices_of(exported), strict=True)
    differing = sum(a.tensor_type != b.tensor_type for a, b in pairs)
    figures.append(Figure("Matrices that the exported options give another type", differing, "", 0))
    print_table(figures)
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
