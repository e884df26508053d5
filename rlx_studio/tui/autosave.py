"""Autosave: a workbench's unexported edits are kept on disk, and offered back after a crash."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.models.open import DEFAULT_SAMPLE
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.tui.dialogs.base import Confirm
from rlx_studio.tui.state.autosave_store import Draft
from rlx_studio.tui.workbench import Workbench
from rlx_studio.views.tables.switches import changes
from rlx_studio.views.text import counted

_LISTED = 6


class Recovery:
    def __init__(self, workbench: Workbench) -> None:
        self.workbench = workbench
        source = workbench.session.source or DEFAULT_SAMPLE
        self._model = (
            str(source) if isinstance(source, str | Path) else workbench.session.model.name
        )
        self._draft = Draft.new(self._model)
        self._kept: CompileProfile | None = None
        self._looks = 0
        self._warned = False
        self._disk = ThreadPoolExecutor(1, thread_name_prefix="draft")

    async def keep_up(self) -> None:
        """An edit is stored at the second look, so as not to slow the frame with its result."""
        unexported = self._unexported
        self._looks = 0 if unexported is self._kept else self._looks + 1
        if self._looks > 1:
            self._kept, self._looks = unexported, 0
            try:
                await asyncio.wrap_future(self._disk.submit(self._store, unexported))
            except StudioError as error:
                if not self._warned:
                    message = f"Edits would not outlive a crash: {error}"
                    self.workbench.notify(message, severity="warning", timeout=15, markup=False)
                self._warned = True

    async def offer(self) -> None:
        """Escape leaves a draft for another time."""
        orphans = Draft.orphans(self._model)
        while orphan := await asyncio.wrap_future(self._disk.submit(next, orphans, None)):
            try:
                profile = self.workbench.session.fitted(orphan.read())
            except StudioError as error:
                question = f"Edits that an earlier run left are damaged: {error}\n\nDelete them?"
                unwanted = await self._ask(question)
            else:
                wanted = await self._ask(self._describe(orphan, profile))
                if wanted:
                    self._restore(orphan, profile)
                    return
                unwanted = wanted is False
            if unwanted:
                orphan.discard()
            orphan.release()

    def discard(self) -> None:
        """The user has chosen to leave."""
        self._disk.shutdown()
        self._draft.discard()

    def keep(self) -> str:
        """The screen has ended unasked. Says where the edits are, or else gives them in full."""
        self._disk.shutdown()
        unexported = self._unexported
        try:
            self._store(unexported)
        except StudioError as error:
            assert unexported
            return f"{error}. The unexported profile was:\n{unexported.to_toml_str()}"
        self._draft.release()
        where = f"Unexported edits are in {self._draft.path}; the next run will offer them back."
        return where if unexported else ""

    @property
    def _unexported(self) -> CompileProfile | None:
        return self.workbench.session.profile if self.workbench.session.history.unexported else None

    def _store(self, profile: CompileProfile | None) -> None:
        if profile:
            self._draft.write(profile)
        else:
            self._draft.discard()

    async def _ask(self, question: str) -> bool | None:
        return await self.workbench.app.push_screen_wait(Confirm("Unexported edits", question))

    def _describe(self, orphan: Draft, profile: CompileProfile) -> str:
        listed = changes(self.workbench.session.profile, profile) or ["the same as this profile"]
        if len(listed) > _LISTED:
            listed[_LISTED - 1 :] = [f"and {counted(len(listed) - _LISTED + 1, 'other change')}"]
        bullets = "".join(f"  {change}\n" for change in listed)
        return (
            f"An earlier run on this model left these on {orphan.saved_at:%d %b at %H:%M}:\n\n"
            f"{bullets}\nRestore them? No deletes them, and Escape keeps them for another time."
        )

    def _restore(self, orphan: Draft, profile: CompileProfile) -> None:
        """The orphan becomes this run's draft, so the edits are never off the disk."""
        own, self._draft, self._kept = self._draft, orphan, profile
        self._disk.submit(own.discard)
        self.workbench.controller.change(profile)
