"""What has changed since the run that is resumed, and which of its steps a finished write depends on."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from nbflow.core.fingerprints.facts import MISSING, Fact, observe
from nbflow.core.fingerprints.findings import TOO_LARGE
from nbflow.model.plan import Branch, Node
from nbflow.policies.resume.dependencies import fingerprint_code
from nbflow.records.run import Records, StepRecord


class ChangeFinder:
    """Compares the code and files that steps depended on with what they are now, each only once."""

    def __init__(self) -> None:
        self._parts = functools.cache(lambda node: fingerprint_code(node).parts)
        self._holds = functools.cache(Fact.holds)

    def of(self, node: Node, record: StepRecord) -> list[str]:
        """Return the labels of what has changed. A run that version 0.1 stored has nothing to compare."""
        labels = []
        if then := record.fingerprint:
            now = self._parts(node)
            labels += [
                label for label, digest in then.items() if digest == TOO_LARGE or now.get(label, digest) != digest
            ]
        return labels + self._files(record.files)

    def _files(self, facts: Sequence[Fact]) -> list[str]:
        changed = [fact for fact in facts if not self._holds(fact)]
        files = [fact for fact in facts if fact.is_file and fact.digest != MISSING]
        # If all that it read is gone, as when a later step has archived it, running it again could only fail.
        if changed and all(observe(fact.kind, fact.name, 0).digest == MISSING for fact in [*files, *changed]) and files:
            return []
        return list(dict.fromkeys(fact.label for fact in changed))


def reads_any(node: Node, names: frozenset[str]) -> bool:
    """Return whether a step, or a condition on one of its edges, may read any of these variables or properties."""
    if not names:
        return False
    if node.declaration.reads is None:
        return True
    reads = set(node.declaration.reads)
    # Under fork="first", the edges to other steps decide whether its own is taken.
    links = [
        each for link in node.incoming for each in (link.source.outgoing if link.source.fork == "first" else [link])
    ]
    for condition in filter(None, (link.condition for link in links)):
        arguments = {name for binding in condition.bindings for name in binding.names}
        if condition.whole_input or arguments & {"input", "ctx"}:
            return True
        reads.update(condition.names, condition.properties, arguments)
    return not set(map(str.casefold, names)).isdisjoint(map(str.casefold, reads))  # SQL ignores case.


def behind_writes(branch: Branch, records: Records, from_step: Node | None) -> set[StepRecord]:
    """Return the finished writes that ``from_step`` does not cover, and the steps that they descend from."""
    found: set[StepRecord] = set()

    def visit(branch: Branch, records: Records, feeds_write: bool) -> bool:
        wanted: set[Node] = set()
        for node in reversed(branch.nodes):
            feeds = feeds_write or any(link.target in wanted for link in node.outgoing)
            record = records.own.get(node.name)
            if record is not None and not is_forced(node, from_step):
                feeds = visit_inside(node, record, records, feeds) or is_finished_write(node, record) or feeds
                found.update([record] if feeds else ())
            wanted.update([node] if feeds else ())
        return bool(wanted)

    def visit_inside(node: Node, record: StepRecord, records: Records, feeds_write: bool) -> bool:
        lists: Iterable[tuple[Branch, Records]]
        if node.called is not None:
            lists = [(node.called.main, record.child.steps)] if record.child else []
        else:
            scopes = record.iterations if node.step.repeats else [records]
            lists = [(each, scope) for scope in scopes for each in node.branches][::-1]
        holds_write = False
        for each, scope in lists:
            holds_write |= visit(each, scope, feeds_write or (holds_write and node.step.lists_follow))
        return holds_write

    is_forced = functools.cache(_is_forced)
    visit(branch, records, False)
    return found


def is_finished_write(node: Node, record: StepRecord) -> bool:
    return node.is_write and not node.is_block and record.outline.writes and record.status == "succeeded"


def _is_forced(node: Node, from_step: Node | None) -> bool:
    return from_step is not None and (node is from_step or node.descends_from(from_step))
