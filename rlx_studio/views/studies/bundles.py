"""A bundle in words: what was written, and how to run it."""

from rlx_studio.lab.bundling import Bundle
from rlx_studio.views.text import counted


def bundle_summary(bundle: Bundle) -> str:
    launches = sum(bundle.launches.values())
    facts = [
        f"{bundle.nbytes / 2**20:,.1f} MiB of weights",
        counted(launches, "launch", "launches"),
    ]
    if bundle.context:
        facts.append(f"a context of {bundle.context:,} tokens")
    warnings = (f" Warning: {warning}." for warning in bundle.warnings)
    return f"Wrote {bundle.folder} for {bundle.target}: {', '.join(facts)}.{''.join(warnings)}"


def bundle_in_words(bundle: Bundle) -> str:
    lines = [bundle_summary(bundle)]
    if bundle.features:
        lines.append(f"It needs a device with {' and '.join(bundle.features)}.")
    lines.append(
        "In that folder, `python run.py` checks it, and `python -m http.server` serves its page."
    )
    return "\n".join(lines)
