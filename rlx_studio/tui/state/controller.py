"""The controller: what each command does to the session, and the work that follows. No widgets."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.lab.profile_history import Configuration
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.study import Study
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.lab.workload_request import WorkloadRequest
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.state.compile_loop import CompileLoop
from rlx_studio.tui.state.studies import Studies
from rlx_studio.tui.state.text_judge import TextJudge


class View(Protocol):
    """What the controller asks of the screen."""

    def show(self) -> None:
        """Something has changed."""

    async def painted(self) -> None:
        """Returns once the changes so far are on the screen."""

    async def draw_ahead(self, compilation: Compilation) -> None:
        """Lay out a compilation's graph before it is shown, so that one frame has all of it."""

    def model_changed(self, new_step: bool) -> None: ...

    def start(self, work: Callable[[], Awaitable[None]], group: str) -> None:
        """Run this in the background, in place of any earlier work of its group."""


class Controller:
    def __init__(self, session: Session, view: View) -> None:
        self.session, self._view = session, view
        self.loop = CompileLoop(session, view.show, view.painted, view.draw_ahead)
        self.studies = Studies(self.loop, view.show)
        self.judge = TextJudge(self.loop, view.show)

    def close(self) -> None:
        self.studies.forget()
        self.loop.close()

    def rerun(self) -> None:
        history = self.session.history
        self._view.start(partial(self._run, history.profile, history.baseline), "loop")

    def pause(self) -> None:
        """Stop measuring until the next `rerun`, to free the device."""
        self._view.start(partial(asyncio.sleep, 0), "loop")

    def change(self, profile: CompileProfile, preset: str | None = None) -> None:
        if profile != self.session.profile or preset:
            self.session.history.change(profile, preset)
            self.rerun()

    def prefetch(
        self,
        edit: Callable[[CompileProfile], CompileProfile],
        draw: Callable[[Compilation], Awaitable[None]],
    ) -> None:
        """Prepare for an edit that may come next, unless a study is taking times."""
        if not self.studies.running:
            self._view.start(partial(self.loop.prefetch, edit, draw), "prefetch")

    def go_to(self, configuration: Configuration) -> None:
        if configuration.profile != self.session.profile:
            self.session.history.go_to(configuration)
            self.rerun()

    def undo(self) -> None:
        self.session.history.undo()
        self.rerun()

    def redo(self) -> None:
        self.session.history.redo()
        self.rerun()

    def toggle_pin(self) -> None:
        self.session.history.toggle_pin()
        self.rerun()

    def mark_exported(self, path: Path) -> None:
        self.session.history.mark_exported(path)
        self._view.show()

    def reload(self, step: WorkloadRequest | None = None) -> None:
        """Change the step, or else open the model again."""
        self._view.start(partial(self._reload, step), "reload")

    async def tune(self, start: Configuration, study: Study[Tuning]) -> bool:
        """Whether a winner waits in the history, so as not to replace edits made meanwhile."""
        if not ((tuning := await self.studies.tune(study)) and tuning.improved):
            return False
        tuned, edited = (
            start._replace(profile=tuning.profile),
            self.session.profile != start.profile,
        )
        if edited:
            self.session.history.remember(tuned)
        else:
            self.go_to(tuned)
        return edited

    async def _run(self, profile: CompileProfile, baseline: CompileProfile | None) -> None:
        await self.loop.run(profile, baseline)
        await self.judge.judge(profile)

    async def _reload(self, step: WorkloadRequest | None) -> None:
        """The model's own profile is followed until the user departs from it."""
        session, history = self.session, self.session.history
        followed = session.profile == session.model.profile(session.workload)
        if await self.loop.reload(step):
            own = session.model.profile(session.workload)
            if followed and own != session.profile:
                history.change(own, session.model.preset(session.workload))
            history.forget_times()
            self.studies.forget()
            self.judge.use(self.judge.text)
            if step:  # What differs from the last step is not the result of an edit.
                history.forget_previous()
            self._view.model_changed(new_step=step is not None)
            self.rerun()
