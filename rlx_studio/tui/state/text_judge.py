"""The text judge: once it has a text, it follows each measurement with the profile's quality."""

import asyncio
from collections.abc import Callable

from rlx_studio.lab.quality.divergence import Quality
from rlx_studio.lab.quality.text import Text
from rlx_studio.lab.studies.study import Progress
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.state.compile_loop import CompileLoop, explain

_WINDOW = 128
_TOKENS_ON_A_GPU, _TOKENS_IN_SOFTWARE = 2048, 256


class TextJudge:
    def __init__(self, loop: CompileLoop, report: Callable[[], None]) -> None:
        self.text: Text | None = None
        self.quality: Quality | None = None
        self.judged: CompileProfile | None = None
        """What `quality` is of."""
        self.failure = ""
        self._loop, self._report = loop, report
        self._finished: dict[CompileProfile, Quality] = {}

    def use(self, text: Text | None) -> None:
        """Also for the same text, if the model has changed."""
        self.text, self.quality, self.judged, self.failure = text, None, None, ""
        self._finished = {}

    async def judge(self, profile: CompileProfile) -> None:
        """Of the session's profile. Cancel this to make way for a newer request."""
        loop, self.failure = self._loop, ""
        if not (self.text and loop.adapter) or loop.failure:
            return
        if profile in self._finished:
            self._show(profile, self._finished[profile])
            return
        tokens = _TOKENS_IN_SOFTWARE if loop.adapter.target.software else _TOKENS_ON_A_GPU
        study = loop.session.quality(self.text, window=_WINDOW, max_tokens=tokens)
        steps, has_device = iter(study), False

        def step() -> Progress[Quality] | None:
            nonlocal has_device
            has_device = True
            try:
                return next(steps, None)
            finally:
                has_device = False

        try:
            while progress := await loop.undisturbed(step):
                if progress.so_far:
                    self._show(profile, progress.so_far)
            self._finished[profile] = study.result()
        except asyncio.CancelledError:
            if has_device:
                loop.session.interrupt()
            raise
        except Exception as error:
            self.failure = explain(error)
            self._report()

    def _show(self, profile: CompileProfile, quality: Quality) -> None:
        self.judged, self.quality = profile, quality
        self._report()
