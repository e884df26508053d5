"""JSON records of `quality`. As in `results`, fields may be added but never changed."""

from dataclasses import asdict

from rlx_studio.cli.json_output.results import Record, finite
from rlx_studio.lab.quality.divergence import Estimate, Quality
from rlx_studio.lab.quality.outputs import OutputQuality
from rlx_studio.lab.quality.text import Text


def quality_record(quality: Quality, text: Text, max_kl: float | None) -> Record:
    record: Record = {}
    for name, value in vars(quality).items():
        if isinstance(value, Estimate):
            record |= {name: value.mean, f"{name}_interval": [value.low, value.high]}
        else:
            record[name] = value
    passed = max_kl is None or quality.kl.mean <= max_kl
    return record | {"text_sha256": text.sha256, "max_kl": max_kl, "passed": passed}


def output_quality_record(quality: OutputQuality) -> Record:
    outputs = [
        {"name": name, "error": finite(error), "cosine": finite(cosine)}
        for name, error, cosine in quality.outputs
    ]
    return asdict(quality) | {"outputs": outputs}
