"""The listener that puts a run in the history."""

from __future__ import annotations

import mmap
import shutil
from contextlib import closing
from pathlib import Path
from typing import cast

from nbflow.core import secrets
from nbflow.core.errors import DataError, suggest
from nbflow.records.events import Listener
from nbflow.records.run import Records, RunRecord, StepRecord
from nbflow.workspace import memory
from nbflow.workspace.budget import budget
from nbflow.workspace.history import History
from nbflow.workspace.journal import Journal
from nbflow.workspace.json_encoding import NotStorable
from nbflow.workspace.outlines import StoredOutline, store_outline
from nbflow.workspace.pages import PageWriter
from nbflow.workspace.retention import Extent, ValueWriter

# The start of each of a run's first steps is written at once. A run with more is likely made of quick ones.
_MAX_UNBATCHED_STEPS = 10
# Signing costs about as much as running a trivial step, so a larger flow is signed only when a resume is likely.
_MAX_ALWAYS_SIGNED_STEPS = 200


def storage_listeners(history: History, keep: str) -> list[Listener]:
    """Return the listeners that store one run and hold it within the memory budget."""
    home = history.home
    return [Recorder(history, cast(Extent, keep)), memory.MemoryGuard(home.path, budget(home.memory))]


class Recorder(Listener):
    """Register a run when it starts, keep a journal while it goes on, and store it whole when it ends."""

    purpose = "Writing the history"
    _journal: Journal

    def __init__(self, history: History, keep: Extent) -> None:
        self._history, self._keep = history, keep
        self._stepwise = keep == "all"
        self._started = 0

    def run_started(self, run: RunRecord) -> None:
        if run.parent is not None:
            self._journal.add(run, run.steps, self._stepwise)
            return
        self._warnings, self._spellings = run.warnings, secrets.spellings()
        self._folder = self._history.folder(run.id)
        self._blobs = self._folder.blobs("a+b")
        self._writer = ValueWriter(self._blobs)
        pages = PageWriter(self._writer, self._keep, run.started.timestamp())
        try:
            with self._history.registering(run, self._keep, self._outline(run, self._stepwise)):
                self._folder.lock()
                self._journal = Journal(self._folder.journal, pages, self._journal_failed)
        except BaseException:
            self._close()
            self._folder.remove()
            raise
        self._journal.add(run, run.steps, urgent=True)
        pages.extent = "all" if self._stepwise else "none"

    def run_changed(self, run: RunRecord) -> None:
        self._journal.add(run, run.steps, urgent=True)

    def step_started(self, run: RunRecord, scope: Records, step: StepRecord) -> None:
        self._started += 1
        self._journal.add(step, scope, self._stepwise or self._started <= _MAX_UNBATCHED_STEPS or step.outline.writes)

    def step_ended(self, run: RunRecord, scope: Records, step: StepRecord) -> None:
        # A resume must know of every write that succeeded.
        self._journal.add(step, scope, self._stepwise or step.outline.writes)

    def iteration_ended(self, run: RunRecord, scope: Records, step: StepRecord) -> None:
        self._journal.add(scope, scope, urgent=False)

    def run_ended(self, run: RunRecord) -> None:
        if run.parent is not None:
            self._journal.add(run, run.steps, self._stepwise)
            return
        try:
            self._journal.close()
            self._store(run)
            self._folder.journal.unlink(missing_ok=True)
        finally:
            run._column_digests.clear()
            self._close()

    def _store(self, run: RunRecord) -> None:
        extent: Extent = "all" if self._keep == "preview" and not run.ok else self._keep
        try:
            with self._history.file.explained("write"):
                self._drop_late_secrets()
                if extent != "none":
                    self._keep_tables(run)
                self._writer.allow_digests(run.seconds, run._column_digests)
                page, runs = self._page(run, extent)
                if run.resumed_from:
                    self._copy_reused_notebooks(runs)
        except Exception as error:
            run.warnings.append(f"The history holds this run without its data. {secrets.mask(str(error))}")
            self._writer, extent = ValueWriter(self._blobs), "none"
            page, runs = self._page(run, extent)
        self._history.finish(runs, page, self._outline(run, extent == "all"), has_data=extent != "none")

    def _keep_tables(self, run: RunRecord) -> None:
        """Store the flow's ``keep_tables`` whole. A dry or partial run has no final tables."""
        names = run.outline.plan.definition.keep_tables if run.outline.plan else ()
        if not names or run.dry_run or run.until:
            return
        self._folder.kept.path.mkdir(parents=True, exist_ok=True)
        with closing(self._folder.kept.blobs("a+b")) as blobs:
            for name in names:
                try:
                    if (entry := run.output.entry(name)) is not None:
                        self._writer.keep_apart(entry, blobs)
                    elif run.ok and not run.stopped_by:
                        raise DataError(f"the run ended without it. {suggest(name, run.output)}")
                except (NotStorable, DataError) as error:
                    run.warnings.append(secrets.mask(f"keep_tables could not keep {name!r}: {error}"))

    def _page(self, run: RunRecord, extent: Extent) -> tuple[bytes, list[RunRecord]]:
        pages = PageWriter(self._writer, extent, run.started.timestamp())
        runs = pages.add_all(run)
        return pages.end_page(), runs

    def _outline(self, run: RunRecord, resumable: bool) -> StoredOutline:
        return store_outline(run.outline, resumable or len(run.outline.steps) <= _MAX_ALWAYS_SIGNED_STEPS)

    def _drop_late_secrets(self) -> None:
        """Start the snapshots afresh if they hold a text that was found to be secret only after it was stored."""
        late, path = secrets.spellings() - self._spellings, self._folder.snapshots
        if not (late and path.exists() and path.stat().st_size):
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stored:
            if all(stored.find(text.encode(errors="surrogateescape")) < 0 for text in late):
                return
        self._blobs.close()
        path.unlink()
        self._blobs = self._folder.blobs("a+b")
        self._writer = ValueWriter(self._blobs)

    def _copy_reused_notebooks(self, runs: list[RunRecord]) -> None:
        """Copy reused steps' executed notebooks, since the earlier run's folder is pruned first."""
        for step in (step for run in runs for step in run.steps.walk()):
            if step.reused and step.notebook is not None and step.notebook.exists():
                self._folder.notebooks.mkdir(exist_ok=True)
                step.notebook = Path(shutil.copy(step.notebook, self._folder.notebooks))

    def _journal_failed(self, error: Exception) -> None:
        cause = secrets.mask(str(error) or repr(error))
        self._warnings.append(f"Writing the history step by step failed, and the run went on without it: {cause}")

    def _close(self) -> None:
        if hasattr(self, "_journal"):
            self._journal.close()
        try:
            self._blobs.close()
        finally:
            self._folder.unlock()
