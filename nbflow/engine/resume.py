"""Works out, before a resumed run starts, which steps of the earlier run it reuses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from nbflow.engine.frame import Failure
from nbflow.engine.record import Effects, Records, StepRecord
from nbflow.engine.run import RunRecord
from nbflow.errors import FlowError
from nbflow.language.values import isolate
from nbflow.model.outline import Outline
from nbflow.model.plan import Branch, Link, Node, Plan

if TYPE_CHECKING:
    from nbflow.engine.context import StepContext


@dataclass(slots=True)
class Reuse:
    """What is reused in one scope: a run, an iteration or a called flow."""

    earlier: RunRecord
    unchanged: dict[str, StepRecord] = field(default_factory=dict)
    """The earlier records of steps that are unchanged and whose ancestors are all reused."""
    whole: set[str] = field(default_factory=set)
    """Those of them in which nothing runs again."""
    atomic: set[str] = field(default_factory=set)
    """Those of them whose result is taken from the record, and not put together again from their lists."""
    iterations: dict[tuple[str, int], Reuse] = field(default_factory=dict)
    children: dict[str, Reuse] = field(default_factory=dict)
    complete: bool = False

    def settled(self, node: Node) -> StepRecord | None:
        return self.unchanged[node.name] if node.name in self.whole else None

    def decisions(self, node: Node) -> Mapping[str, Any]:
        record = self.unchanged.get(node.name)
        return record.effects.decisions if record and record.effects else {}

    def edge_held(self, link: Link) -> bool | None:
        """Whether the edge's condition held in the earlier run, if that answer still stands."""
        record = self.unchanged.get(link.target.name)
        state = record.edges[link.target.incoming.index(link)] if record else ""
        return {"taken": True, "excused": True, "declined": False, "dead": False}.get(state)

    def iteration(self, node: Node, index: int) -> Reuse | None:
        return self.iterations.get((node.name, index))

    def covers(self, node: Node, index: int) -> bool:
        found = self.iteration(node, index)
        return found is not None and found.complete

    def called(self, node: Node, run: RunRecord) -> Reuse | None:
        """What a called flow reuses. If that is anything, ``run`` takes the earlier call's parameters."""
        if (found := self.children.get(node.name)) is not None:
            run.parameters, run.resumed_from = isolate(found.earlier.parameters), found.earlier.id
        return found

    def replay(self, node: Node) -> Callable[[StepContext], None] | None:
        return functools.partial(_replay, self.unchanged[node.name]) if node.name in self.atomic else None

    def assignments(self) -> tuple[int, dict[str, Any]]:
        """The variables that reused steps assigned, and the number of the last assignment.

        They are all assigned before the run starts, in their first order: replayed one by one, parallel ones could
        land in another order, or on top of a step that really runs.
        """
        made, scopes = [], [self]
        for scope in scopes:
            scopes += scope.iterations.values()
            made += [each for name in scope.atomic for each in _effects(scope.unchanged[name]).assigned]
        made.sort(key=lambda each: each[0])
        return (made[-1][0] if made else 0), {name: isolate(value) for _, name, value in made}


def plan_reuse(plan: Plan, outline: Outline, earlier: RunRecord, from_step: str | None, same_start: bool) -> Reuse:
    """Decide what to reuse. Raises FlowError if a write that succeeded would run again without ``from_step``."""
    planner = _Planner(outline, earlier, plan.node(from_step) if from_step is not None else None)
    reuse = Reuse(earlier)
    same_start = same_start and outline.signatures[""] == earlier.outline.signatures.get("")
    planner.branch(plan.main, earlier.steps, reuse, same_start, forced=False)
    if planner.repeated:
        name = planner.repeated[0]
        raise FlowError(
            f"Step {name!r} is a write that succeeded in run {earlier.id}, and resuming would repeat it, because it or "
            f"something before it has to run again. If that is safe, pass from_step={name!r} or a step before it."
        )
    return reuse


class _Planner:
    def __init__(self, outline: Outline, earlier: RunRecord, from_step: Node | None) -> None:
        self.signatures, self.earlier, self.from_step = outline.signatures, earlier, from_step
        self.outline = outline
        self.repeated: list[str] = []
        self.cut: list[tuple[Reuse, str]] = []
        """Steps that an abort cut. They stay cut only if the block that handled the failure is reused whole."""

    def branch(self, branch: Branch, records: Records, reuse: Reuse, clean: bool, forced: bool) -> bool:
        """Plan a list, and say whether nothing in it runs again. ``forced`` is so for what ``from_step`` covers."""
        kept: set[Node] = set()
        covered: set[Node] = set()
        for node in branch.nodes:
            sources = [link.source for link in node.incoming]
            is_forced = forced or node is self.from_step or any(source in covered for source in sources)
            if is_forced or (self.from_step is not None and node in self.from_step.around()):
                covered.add(node)
            fed = clean and all(source in kept and not self._fork_broke(source, records) for source in sources)
            if self.node(node, records, reuse, fed and not is_forced, is_forced):
                kept.add(node)
        return len(kept) == len(branch.nodes) and clean

    def node(self, node: Node, records: Records, reuse: Reuse, clean: bool, forced: bool) -> bool:
        name, record = node.name, records.own.get(node.name)
        if record is None:
            return False
        clean = clean and self.signatures[name] == self.earlier.outline.signatures.get(name)
        if clean:
            reuse.unchanged[name] = record
        if record.status == "skipped":
            if clean and record.skip == "cut":
                self.cut.append((reuse, name))
            return clean and record.skip in ("edges", "disabled")
        handled = record.error is not None and record.error.handled
        if node.is_block and not (handled and record.error and record.error.step == name):
            whole = self.block(node, record, records, reuse, clean, forced)
        else:
            whole = clean and (handled or (record.status == "succeeded" and record.effects is not None))
            if whole:
                reuse.atomic.add(name)
            elif node.is_block:
                self.block(node, record, records, reuse, False, forced)
            elif node.is_write and record.status == "succeeded" and not forced:
                self.repeated.append(name)
        if whole:
            reuse.whole.add(name)
        return whole

    def block(self, node: Node, record: StepRecord, records: Records, reuse: Reuse, clean: bool, forced: bool) -> bool:
        # Without its earlier decisions a block might take another way, and what is reused would not fit.
        clean = clean and record.effects is not None
        cuts = len(self.cut)
        ended_well = record.status == "succeeded" or (record.error is not None and record.error.handled)
        if node.called is not None:
            whole = self.call(node, record, reuse, clean, forced)
        elif node.step.repeats:
            whole = self.loop(node, record, reuse, clean, forced)
        else:
            whole = self.lists(node, records, reuse, clean, forced)
        same_lists = _last_steps(self.outline, node.name) == _last_steps(self.earlier.outline, node.name)
        if not (clean and whole and ended_well and same_lists):
            return False
        for scope, name in self.cut[cuts:]:
            scope.whole.add(name)
        del self.cut[cuts:]
        return True

    def lists(self, node: Node, records: Records, reuse: Reuse, clean: bool, forced: bool) -> bool:
        whole = True
        for branch in node.branches:
            if any(each.name in records.own for each in branch.nodes):
                follows = node.step.lists_follow
                self.branch(branch, records, reuse, clean and (whole or not follows), forced)
                whole = whole and self._at_rest(branch, records, reuse)
                forced = forced or (follows and self._holds_from_step(branch))
        return whole

    def loop(self, node: Node, record: StepRecord, reuse: Reuse, clean: bool, forced: bool) -> bool:
        whole, follows, branch = True, node.step.lists_follow, node.branches[0]
        for iteration in record.iterations:
            inner = reuse.iterations[node.name, iteration.index] = Reuse(reuse.earlier)
            self.branch(branch, iteration, inner, clean and (whole or not follows), forced)
            inner.complete = self._at_rest(branch, iteration, inner) and iteration.status != "cancelled"
            whole = whole and inner.complete
            forced = forced or (follows and self._holds_from_step(branch))
        return whole

    def call(self, node: Node, record: StepRecord, reuse: Reuse, clean: bool, forced: bool) -> bool:
        outline = self.outline.steps[node.name].called
        if record.child is None or node.called is None or outline is None:
            return False
        planner, inner = _Planner(outline, record.child, None), Reuse(record.child)
        planner.branch(node.called.main, record.child.steps, inner, clean, forced)
        if clean:
            reuse.children[node.name] = inner
        self.repeated += [node.name] if planner.repeated else []
        self.cut += planner.cut
        same = _last_steps(outline, None) == _last_steps(record.child.outline, None)
        return same and planner._at_rest(node.called.main, record.child.steps, inner)

    def _at_rest(self, branch: Branch, records: Records, reuse: Reuse) -> bool:
        """Whether nothing in the list runs again, provided that what an abort cut stays cut."""
        for node in branch.nodes:
            record = records.own.get(node.name)
            if node.name in reuse.whole:
                continue
            if record is None or self.signatures[node.name] != self.earlier.outline.signatures.get(node.name):
                return False
            if node is self.from_step or record.status not in ("skipped", "cancelled") or record.skip == "dry run":
                return False
            if record.status == "cancelled":
                self.cut.append((reuse, node.name))
        return True

    def _holds_from_step(self, branch: Branch) -> bool:
        return self.from_step is not None and any(node is self.from_step for node in branch.walk())

    def _fork_broke(self, source: Node, records: Records) -> bool:
        """Whether a condition that raised kept a ``fork="first"`` from trying its other edges."""
        targets = (records.own.get(link.target.name) for link in source.outgoing) if source.fork == "first" else ()
        return any(record is not None and "broken" in record.edges for record in targets)


def _last_steps(outline: Outline, block: str | None) -> list[list[str]]:
    """The names in a block's lists, or the main branch's. If one was taken out, the block's output is another."""
    if block is not None and block not in outline.steps:
        return []
    branches = outline.ports[:1] if block is None else outline.steps[block].branches
    return [[step.name for step in branch.steps] for branch in branches]


def _effects(record: StepRecord) -> Effects:
    return record.effects or Effects()


def _replay(earlier: StepRecord, ctx: StepContext) -> None:
    record, effects = ctx.record, _effects(earlier)
    record.reused, record.attempts = True, earlier.attempts
    record.message, record.notebook = earlier.message, earlier.notebook
    if log := earlier.log:
        record.add_log(log)
    ctx.note_assigned(effects.assigned)
    if earlier.error is not None:
        ctx.outcome.failures = (Failure(replace(earlier.error, handled=False), ctx.input),)
        return
    for name, write in effects.written.items():
        ctx.add_write(name, write.again())
    for name, part in effects.rejected:
        ctx.add_rejected(name, part.again())
    for warning in effects.warnings:
        ctx.warn(warning)
    ctx.count_sent(effects.sent)
    ctx.effects.decisions = dict(effects.decisions)
    if effects.signal:
        (ctx.stop if effects.signal == "stop" else ctx.end_branch)()
    ctx.node.step.restore(ctx)
