"""The native peer: PyTorch on CUDA under `torch.compile`, in true f32. It also writes the models
that the other peer reads.

    python -m benchmarks.torch_cuda MODEL [--export OUT.onnx]    Prints a step's milliseconds.
"""

import argparse
from typing import Any

import torch
import transformers

from benchmarks.sustained import sustained_ms


def minilm() -> tuple[Any, Any]:
    sizes = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536}
    config = transformers.BertConfig(num_hidden_layers=6, **sizes)
    return transformers.BertModel(config), torch.randint(30000, (1, 128))


def resnet() -> tuple[Any, Any]:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return model, torch.randn(1, 3, 224, 224)


MODELS = {"minilm-l6": minilm, "resnet-50": resnet}


def export(model: Any, example: Any, path: str) -> None:
    model.config._attn_implementation, model.config.return_dict = "eager", False
    torch.onnx.export(model, (example,), path, external_data=False, verbose=False)


def compiled_ms(model: Any, example: Any) -> float:
    torch.backends.cudnn.allow_tf32 = False
    model, example = model.cuda(), example.cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    torch.testing.assert_close(compiled(example)[0], model(example)[0], rtol=1e-3, atol=1e-3)
    return sustained_ms(lambda: compiled(example)[0].cpu())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--export")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    model, example = MODELS[arguments.model]()
    if arguments.export:
        export(model.eval(), example, arguments.export)
    else:
        print(compiled_ms(model.eval(), example) if torch.cuda.is_available() else "nan")


if __name__ == "__main__":
    main()
