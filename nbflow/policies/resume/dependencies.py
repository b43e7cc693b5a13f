"""Records, in every run, the code and files that each step depended on, so that a resume can tell what has changed.

Most runs are never resumed, so the work is bounded, and what it leaves out is made up only if the run fails.
"""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from nbflow.core.fingerprints.facts import UNSEEN, Fact, for_resume, observe
from nbflow.core.fingerprints.findings import TOO_LARGE
from nbflow.core.fingerprints.fingerprint import Fingerprint
from nbflow.core.fingerprints.hazards import Usage
from nbflow.core.fingerprints.watching import unwatched, watching
from nbflow.model.plan import Node
from nbflow.model.step import Step
from nbflow.records.run import StepRecord
from nbflow.runtime.context import Attempt
from nbflow.runtime.policy import Call, Policy
from nbflow.runtime.scope import FlowRun, Outcome

_MAX_TAKEN_AT_ONCE = 200
_BUDGET, _BUDGET_AFTER_FAILURE = 5000, 2_000_000
_LOOKS = ("listing", "exists")
_CODE = "its code"


def fingerprint_code(node: Node, **options: Any) -> Fingerprint:
    """Return the fingerprint of a step's functions, those of its edges too, and of its class if that is the user's."""
    found = Fingerprint(own_flow=node.plan.definition, **options)
    for code in _code_of(node):
        found.add(_CODE, code)
    return found.finish()


@dataclass
class _Taken:
    node: Node
    parts: dict[str, str]
    """Shared by the records, and completed in place."""
    fingerprint: Fingerprint | None = None
    opens_files: bool = False


class Dependencies(Policy):
    def __init__(self) -> None:
        self._taken: dict[object, _Taken | None] = {}
        self._plain: set[object] = set()
        """The steps that have nothing to record. Those of one class and one function share a key."""
        self._unbounded = False
        self._lookers: list[StepRecord] = []
        """The steps that listed a folder, or asked whether a path exists."""

    def flow_started(self, flow: FlowRun) -> None:
        self._unbounded = self._unbounded or flow.record.dry_run

    def wrap(self, node: Node, call: Call) -> Call:
        key = (type(node.step), id(functions[0]) if len(functions := node.plan.functions.get(node, ())) == 1 else node)
        if key in self._plain:
            return call
        taken = self._take(node)
        if taken is None and not _lists_files(type(node.step)):
            self._plain.add(key)
            return call
        return functools.partial(self._record, taken, call)

    def flow_ended(self, flow: FlowRun) -> None:
        failed = bool(flow.failures or flow.cancelled)
        if failed:
            # A skipped step has not been through wrap, and yet the function on its edge may change.
            for record in flow.record.steps.walk():
                if record.skip == "edges" and (taken := self._take(flow.plan.by_name[record.name])):
                    record.fingerprint = taken.parts
        if flow.record.parent is None:
            for taken in filter(None, list(self._taken.values())):
                self._complete(taken, failed)
            self._look_again()

    def _look_again(self) -> None:
        """Take folders as the run leaves them, so that the files which it wrote or moved itself are no change."""
        now = functools.cache(observe)
        with unwatched():
            for record in self._lookers:
                record.files = [now(*fact[:2]) if fact.kind in _LOOKS else fact for fact in record.files]

    def _take(self, node: Node) -> _Taken | None:
        """Fingerprint a step's code before it first runs. Return None if its signature says all there is to say."""
        code = _code_of(node)
        key = id(code[0]) if len(code) == 1 else tuple(map(id, code))
        if key not in self._taken:
            taken = None if all(map(_is_self_contained, code)) else _Taken(node, {_CODE: TOO_LARGE})
            if taken and (len(self._taken) < _MAX_TAKEN_AT_ONCE or self._unbounded):
                self._fill(taken)
            self._taken[key] = taken
        return self._taken[key]

    def _fill(self, taken: _Taken) -> None:
        with unwatched():
            found = taken.fingerprint = fingerprint_code(taken.node, budget=_BUDGET, imports=False)
        taken.opens_files = found.incomplete or found.usage.may_look_at_files()
        taken.parts.update(found.parts)
        for label in found.mutated:
            del taken.parts[label]

    def _complete(self, taken: _Taken, failed: bool) -> None:
        """Forget the variables that the run itself has changed, and fill in what was too much to take before."""
        first, parts = taken.fingerprint, taken.parts
        complete = failed and TOO_LARGE in parts.values()
        if not (complete or (first and (first.data or first.objects or first.definitions))):
            return
        with unwatched():
            now = fingerprint_code(taken.node, imports=False, budget=_BUDGET_AFTER_FAILURE if complete else _BUDGET)
        for label, digest in now.parts.items():
            if first is None or parts.get(label) == TOO_LARGE:
                parts[label] = digest
            elif parts.get(label, digest) != digest and not label.startswith("the helper"):
                del parts[label]

    def _record(self, taken: _Taken | None, call: Call, attempt: Attempt) -> Outcome:
        node, record, work = attempt.node, attempt.record, attempt.work
        record.fingerprint = taken.parts if taken else None
        opens_files = taken is not None and taken.opens_files
        usage = taken.fingerprint.usage if taken and taken.fingerprint else Usage()

        def watched(attempt: Attempt) -> None:
            with watching(thorough=False, audit=opens_files) as watch:
                named = _named_files(usage)
                for path in named:
                    watch.read("file", path)
                try:
                    work(attempt)
                finally:
                    with unwatched():
                        record.files = for_resume(filter(_is_input, list(watch.facts.values())), usage)
                    if not named and usage.reads_files_unseen():
                        record.files = [*record.files, UNSEEN]

        if not node.is_block and (opens_files or usage.reads_environment() or _lists_files(type(node.step))):
            attempt.work = watched
        outcome = call(attempt)
        if any(fact.kind in _LOOKS for fact in record.files):
            self._lookers.append(record)
        if taken and taken.fingerprint and taken.fingerprint.incomplete:
            self._fill(taken)  # The step has imported its modules by now.
        return outcome


def _code_of(node: Node) -> tuple[Any, ...]:
    functions, kind = node.plan.functions.get(node, ()), type(node.step)
    return functions if kind.is_built_in() else (*functions, kind)


def _lists_files(kind: type[Step]) -> bool:
    return kind.local_files is not Step.local_files


def _is_self_contained(function: Any) -> bool:
    if type(function) is not FunctionType or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    return not function.__code__.co_names and CodeType not in map(type, function.__code__.co_consts)


def _is_input(fact: Fact) -> bool:
    """Return False for a file that the step itself has rewritten, which is its output."""
    return not fact.is_file or fact.holds()


def _named_files(usage: Usage) -> list[str]:
    """Return the files that the code's texts name, whole or in quotes, if native code may open them unseen."""
    if not (usage.uses_native_code() or usage.reads_files_unseen()):
        return []
    texts = usage.texts
    with unwatched():
        return sorted(filter(os.path.isfile, {*texts, *(part for text in texts for part in re.split("['\"]", text))}))
