"""`check --text`: whether a profile still keeps to the bound on KL that it was tuned under."""

from threading import Event

from rlx_studio.errors import StudioError
from rlx_studio.lab.quality.scorer import MAX_TOKENS, ContextFor, Scorer
from rlx_studio.lab.quality.search import MIN_WINDOWS
from rlx_studio.lab.quality.text import Text, cut_windows, spread
from rlx_studio.lab.studies.checking import Check, Claim
from rlx_studio.lab.studies.study import Progress, Steps, Study
from rlx_studio.models.model import Model
from rlx_studio.profile.compile_profile import CompileProfile


def check_on_text(
    others: Study[Check],
    model: Model,
    context_for: ContextFor,
    profile: CompileProfile,
    text: Text,
    _: Event,
) -> Steps[Check]:
    """The text that it was tuned on is judged on the same unseen windows, and another on all."""
    if (record := profile.text_evidence) is None:
        raise StudioError(
            "this profile records no bound on KL: only one from `tune --text` does;"
            " `quality --max-kl` takes a bound of your own"
        )
    is_same = text.sha256 == record.sha256
    windows = cut_windows(model, text, record.window, MIN_WINDOWS if is_same else 1)
    if is_same and max(record.unseen) < len(windows):
        chosen, which = list(record.unseen), "on the unseen part of the text that it was tuned on"
    else:
        chosen = spread(len(windows), MAX_TOKENS // windows.shape[1])
        which = f"on {text.path.name}, which is not the text that it was tuned on"
    yield from others
    for found in Scorer(model, context_for, windows.shape[1]).scoring(profile, windows[chosen]):
        yield Progress(found.windows / len(chosen), "judging the text")
    message = f"the KL is {found.kl.mean:.3g} {which}, and the bound {record.max_kl:.3g}"
    claim = Claim("text", "quality", found.kl.mean <= record.max_kl, message)
    return Check((*others.result().claims, claim))
