"""Works out, before a resumed run starts, which steps of the earlier run it reuses."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from nbflow.core.errors import NbflowError
from nbflow.core.fingerprints.fingerprint import phrase
from nbflow.core.pipeline import Entry, Withheld
from nbflow.core.values import isolate
from nbflow.model.outline import Outline
from nbflow.model.plan import Branch, Node, Plan
from nbflow.policies.resume.changes import ChangeFinder, behind_writes, is_finished_write, reads_any
from nbflow.policies.resume.repeats import repeater, writes_done
from nbflow.policies.resume.reuse import Carried, Reuse
from nbflow.records.results import DRY_RUN_ONLY, Assignment
from nbflow.records.run import Records, RunRecord, StepRecord
from nbflow.runtime.eviction import names_read, names_rejected


def plan_reuse(
    plan: Plan, run: RunRecord, earlier: RunRecord, from_step: Node | None, changed: frozenset[str], keep_writes: bool
) -> tuple[Reuse, str]:
    """Decide what to reuse, given the parameters and input properties that are not known to be the same.

    Also return why the resume must be refused, if a write that succeeded would run again without ``from_step``.
    """
    shared = _Shared(keep_writes, set() if keep_writes else behind_writes(plan.main, earlier.steps, from_step))
    if run.outline.signatures[""] != earlier.outline.signatures.get(""):
        changed |= {*plan.definition.variables, *(name for name in earlier.snapshot if name not in plan.parameters)}
    planner = _Planner(plan, run.outline, earlier, from_step, changed, shared)
    reuse, refusal = planner.run(_Approach(True)), ""
    run.warnings += [f"Step {name!r} runs again. {cause}" for name, cause in shared.unreadable.items()]
    run.warnings += [
        f"Step {name!r} is reused although {phrase(labels)}, because a write that succeeded depends on it. To run it "
        "again, pass keep_writes=True, or from_step to repeat the write too."
        for name, labels in shared.overlooked.items()
    ]
    if repeated := planner.repeated():
        name = repeated[0]
        if changed:
            why = f"these parameters, input or variables are not known to be the same: {', '.join(sorted(changed))}"
        elif shared.unreadable:
            why = f"stored data cannot be read. {next(iter(shared.unreadable.values())).rstrip('.')}"
        else:
            why = "it, or a step before it, has changed, has not finished or has no data kept"
        offer = "" if keep_writes else "To let the finished writes stand, pass keep_writes=True (--keep-writes). "
        refusal = (
            f"Step {name!r} is a write that succeeded in run {earlier.id}, and resuming would repeat it, because "
            f"{why}. {offer}If repeating it is safe, pass from_step={name!r} or a step before it."
        )
    if earlier.unclosed and any(record.outline.writes or record.child for _, record in planner.found.reused):
        run.unclosed = True
        run.warnings.append(
            f"A connection could not be closed in run {earlier.id}, so the writes reused from it may not have arrived. "
            "No state is saved, and the next run sends these rows again."
        )
    return reuse, refusal


def can_be_read_again(write: Entry) -> bool:
    """Whether the value is all there. A generator, file or cursor has given up some of its rows already."""
    return write.whole and not (write.held and isinstance(write.get(), Iterator))


@dataclass(frozen=True, slots=True)
class _Approach:
    """How a step is reached."""

    clean: bool
    """Whether all its ancestors are reused."""
    forced: bool = False
    """Whether ``from_step`` covers it."""
    needed: frozenset[str] | None = None
    """The only properties whose values anything will read, in an iteration that is reused whole. None means all."""
    stands: bool = False
    """Whether it is in a finished iteration, which ``keep_writes`` lets stand whatever has changed."""
    outdated: bool = False
    """Whether that iteration's loop gets its data from a step that runs again."""


@dataclass(slots=True)
class _Shared:
    """What the planners of a run and of its called flows have in common."""

    keep_writes: bool
    behind_writes: set[StepRecord]
    changes: ChangeFinder = field(default_factory=ChangeFinder)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why steps' stored data cannot be read, by step."""
    overlooked: dict[str, list[str]] = field(default_factory=dict)
    """What has changed for steps that are reused all the same, by step."""


@dataclass(slots=True)
class _Found:
    """What a plan has come to. Lists only grow, so a trial is undone by cutting them back."""

    reused: list[tuple[Reuse, StepRecord]] = field(default_factory=list)
    allowed: list[StepRecord] = field(default_factory=list)
    """The steps that repeat no write, or may."""
    cut: list[tuple[Reuse, str]] = field(default_factory=list)
    """Steps that an abort cut. They stay cut only if the block that handled the failure is reused whole."""

    def mark(self) -> tuple[int, int, int]:
        return len(self.reused), len(self.allowed), len(self.cut)

    def undo(self, mark: tuple[int, int, int]) -> None:
        del self.reused[mark[0] :], self.allowed[mark[1] :], self.cut[mark[2] :]


class _Planner:
    """Plans one run. A called flow has a planner of its own."""

    def __init__(
        self,
        plan: Plan,
        outline: Outline,
        earlier: RunRecord,
        from_step: Node | None,
        changed: frozenset[str],
        shared: _Shared,
    ) -> None:
        self.plan, self.outline, self.earlier, self.from_step = plan, outline, earlier, from_step
        self.changed, self.shared = changed, shared
        self.banned: set[StepRecord] = set()
        self.found = _Found()

    def run(self, way: _Approach) -> Reuse:
        while True:
            self.found, reuse = _Found(), Reuse(Carried(self.earlier))
            reuse.complete = self.branch(self.plan.main, self.earlier.steps, reuse, way)
            if not (doubtful := self.carry(reuse.carried)):
                return reuse
            self.banned |= doubtful

    def repeated(self) -> list[str]:
        """The writes that succeeded, would run again, and are not covered by ``from_step``."""
        allowed = set(self.found.allowed)
        steps = {step: None for _, _, step in writes_done(self.earlier.steps) if step not in allowed}
        return [name for step in steps if (name := repeater(step, self.earlier.outline, self.outline, self.from_step))]

    # Steps

    def branch(self, branch: Branch, records: Records, reuse: Reuse, way: _Approach) -> bool:
        """Plan a list, and say whether nothing in it runs again, provided that what an abort cut stays cut."""
        kept: set[Node] = set()
        covered: set[Node] = set()
        at_rest = way.clean
        for node in branch.nodes:
            sources = [link.source for link in node.incoming]
            forced = way.forced or node is self.from_step or not covered.isdisjoint(sources)
            if forced or (self.from_step is not None and node in self.from_step.around()):
                covered.add(node)
            if (record := records.own.get(node.name)) is None:
                at_rest = False
                continue
            same = not forced and self._is_unchanged(node, record, way)
            fed = all(source in kept and not _fork_broke(source, records) for source in sources)
            if self.node(node, record, records, reuse, replace(way, clean=way.clean and same and fed, forced=forced)):
                reuse.whole.add(node.name)
                kept.add(node)
            elif not same or record.status not in ("skipped", "cancelled") or record.skip == "dry run":
                at_rest = False
            elif node.name in reuse.unchanged:
                self.found.cut.append((reuse, node.name))
        before = _names(self.earlier.outline, branch)
        # If a step was taken out, the list's output is another.
        return at_rest and before == [node.name for node in branch.nodes]

    def node(self, node: Node, record: StepRecord, records: Records, reuse: Reuse, way: _Approach) -> bool:
        """Plan a step, and say whether nothing in it runs again."""
        if way.forced:
            self.found.allowed.append(record)
        if way.clean:
            reuse.unchanged[node.name] = record
        if record.status == "skipped":
            return way.clean and record.skip in ("edges", "disabled")
        error = record.error
        handled = error is not None and error.handled
        if node.is_block and not (error and handled and (error.step, error.flow) == (node.name, self.plan.name)):
            whole = self.block(node, record, records, reuse, way) and (handled or record.status == "succeeded")
            echoes = [record]
        else:
            inside = list(records.walk(each.name for branch in node.branches for each in branch.walk()))
            inside += [step for iteration in record.iterations for step in iteration.walk()]
            whole = way.clean and record not in self.banned and (handled or self._has_result(record, way.needed))
            if whole:
                reuse.atomic[node.name] = _assigned([record, *inside])
                self.found.reused.append((reuse, record))
                self.found.allowed += [record, *inside]
            elif self._write_stands(node, record) and not way.forced:
                reuse.standing[node.name] = record
                self.found.reused.append((reuse, record))
                self.found.allowed.append(record)
            if node.is_write and (way.outdated or not way.clean):
                reuse.outdated.add(node.name)
            echoes = []
        if whole:
            echoes += records.walk(each.name for each in node.on_failure.walk()) if node.on_failure else ()
        reuse.echoes |= {each.name: assigned for each in echoes if way.clean and (assigned := _assigned([each]))}
        return whole

    def block(self, node: Node, record: StepRecord, records: Records, reuse: Reuse, way: _Approach) -> bool:
        # Without its earlier decisions a block might take another way, and what is reused would not fit.
        way = replace(way, clean=way.clean and record.result is not None)
        reused, _, cuts = self.found.mark()
        if node.called is not None:
            whole = self.call(node, record, reuse, way)
        elif node.step.repeats:
            whole = self.loop(node, record, reuse, way)
        else:
            whole = self.lists(node, records, reuse, way)
        if len(self.found.reused) > reused:
            reuse.partly.add(node.name)
        ended = record.status == "succeeded" or (record.error is not None and record.error.handled)
        if not (way.clean and whole and ended):
            return False
        for scope, name in self.found.cut[cuts:]:
            scope.whole.add(name)
        del self.found.cut[cuts:]
        return True

    def lists(self, node: Node, records: Records, reuse: Reuse, way: _Approach) -> bool:
        then = self.earlier.outline.steps.get(node.name)
        whole = then is not None and len(then.branches) == len(node.branches)
        for branch in node.branches:
            before = _names(self.earlier.outline, branch)
            if not any(name in records.own for name in [*before, *(each.name for each in branch.nodes)]):
                # It may have been taken while it was empty.
                whole = whole and (bool(before) or not branch.nodes)
                continue
            whole = self.branch(branch, records, reuse, way) and whole
            way = self._next(node, branch, way, whole)
        return whole

    def loop(self, node: Node, record: StepRecord, reuse: Reuse, way: _Approach) -> bool:
        if any(step.dropped for each in record.iterations for step in each.own.values()):
            mark = self.found.mark()
            needed = names_read([node, *node.inside()]).union(way.needed or (), *map(names_rejected, record.iterations))
            whole = self.iterations(node, record, reuse, way, needed)
            if not node.step.lists_follow or _last_writes_are_whole(self.found.reused[mark[0] :], way.needed):
                return whole
            self.found.undo(mark)
        return self.iterations(node, record, reuse, way, None)

    def iterations(
        self, node: Node, record: StepRecord, reuse: Reuse, way: _Approach, needed: frozenset[str] | None
    ) -> bool:
        whole, branch = True, node.branches[0]
        in_order = node.step.iterates_in_order()
        reuse.reach[node.name] = 0
        kept, anew = self.shared.keep_writes and not way.forced, not way.clean
        if kept and anew and not node.step.lists_follow:
            # Its items are worked out again, and may be others.
            if record.result is None or "items" not in record.result.decisions:
                return False
            reuse.earlier_items[node.name] = record.result.decisions["items"]
        for iteration in record.iterations:
            stands = kept and iteration.status == "succeeded"
            start = replace(way, clean=True, stands=True, outdated=way.outdated or anew) if stands else way
            mark = self.found.mark()
            # An iteration that lost its data is reused whole, or else only as far as its values are there.
            spared = needed is not None and not any(step.status == "failed" for step in iteration.walk())
            for wanted in (needed, None) if spared else (None,):
                self.found.undo(mark)
                inner = Reuse(reuse.carried, deferred=reuse.deferred or anew or (in_order and not whole))
                at_rest = self.branch(branch, iteration, inner, replace(start, needed=wanted))
                inner.complete = at_rest and (iteration.status != "cancelled" or len(self.found.cut) == mark[2])
                if inner.complete:
                    break
            reuse.iterations[node.name, iteration.index] = inner
            if len(self.found.reused) > mark[0]:
                reuse.reach[node.name] = iteration.index + 1
            whole = whole and at_rest
            way = self._next(node, branch, way, whole)
        return whole

    def call(self, node: Node, record: StepRecord, reuse: Reuse, way: _Approach) -> bool:
        outline = self.outline.steps[node.name].called
        if record.child is None or node.called is None or outline is None:
            return False
        planner = _Planner(node.called, outline, record.child, None, frozenset(), self.shared)
        reads_anything = node.called.cleanup.nodes or node.called.result
        inner = planner.run(replace(way, needed=None) if reads_anything else way)
        if way.clean or (self.shared.keep_writes and not way.forced):
            reuse.children[node.name], inner.same_call = inner, way.clean
        if not planner.repeated():
            self.found.allowed.append(record)
        if planner.found.reused:
            self.found.reused.append((reuse, record))
        self.found.cut += planner.found.cut
        # Cleanup runs afresh. If that is what failed, the call may end otherwise now, and give its outputs.
        cleanup = record.child.steps.walk(each.name for each in record.child.outline.ports[2].steps)
        return inner.complete and (record.child.ok or not any(step.error is record.child.error for step in cleanup))

    # Variables

    def carry(self, carried: Carried) -> set[StepRecord]:
        """Fill in ``carried``, and give the reused steps whose assignments turn out not to stand."""
        made = [
            (*assignment, scope, record)
            for scope, record in self.found.reused
            for assignment in scope.atomic.get(record.name, ())
        ]
        made.sort(key=operator.itemgetter(0))
        standing = {(order, name) for order, name, *_ in made}
        echoes = (each for scope in {id(s): s for s, _ in self.found.reused}.values() for each in scope.echoes.values())
        standing |= {(order, name) for assigned in echoes for order, name, _ in assigned}
        redone: dict[str, int] = {}
        for record in self.earlier.steps.walk():
            for order, name, _ in _assigned([record]):
                carried.last = max(carried.last, order)
                if record.status == "succeeded" and not record.outline.branches and (order, name) not in standing:
                    redone[name] = min(order, redone.get(name, order))
        # What was assigned after an assignment that is made again, as by a shared counter, would count it twice.
        doubtful = {record for order, name, _, _, record in made if order > redone.get(name, order)}
        taken = carried.take([(order, name, value) for order, name, value, scope, _ in made if not scope.deferred])
        carried.values = isolate(taken)
        for _, name, value, scope, record in made:
            if type(value) is Withheld and (scope.deferred or type(taken[name]) is Withheld):
                doubtful.add(record)
        return doubtful

    # Questions

    def _next(self, node: Node, branch: Branch, way: _Approach, whole: bool) -> _Approach:
        """The way to a block's next list or iteration, which may descend from this one."""
        if not node.step.lists_follow:
            return way
        holds = self.from_step is not None and any(each.branch is branch for each in self.from_step.outward())
        return replace(way, clean=way.clean and whole, forced=way.forced or holds)

    def _is_unchanged(self, node: Node, record: StepRecord, way: _Approach) -> bool:
        if self.earlier.dry_run and not record.reused and _may_tell_a_dry_run(node, record):
            return False
        if way.stands or self._write_stands(node, record):
            then, now = record.outline, self.outline.steps[node.name]
            return (then.kind, [e.source for e in then.edges]) == (now.kind, [e.source for e in now.edges])
        if self.outline.signatures[node.name] != self.earlier.outline.signatures.get(node.name):
            return False
        if reads_any(node, self.changed):
            return False
        labels = self.shared.changes.of(node, record) if way.clean else []
        if labels and record in self.shared.behind_writes:
            self.shared.overlooked[node.name] = labels
            return True
        return not labels

    def _write_stands(self, node: Node, record: StepRecord) -> bool:
        return self.shared.keep_writes and is_finished_write(node, record)

    def _has_result(self, record: StepRecord, needed: frozenset[str] | None) -> bool:
        if record.status != "succeeded" or record.result is None:
            return False
        writes = [write for name, write in record.result.written.items() if needed is None or name in needed]
        return all(self._can_be_read(write) for write in writes + [part for _, part in record.result.rejected])

    def _can_be_read(self, write: Entry) -> bool:
        # Reading it now also opens its file, so that pruning cannot take it from under the resumed run.
        if write.whole and not write.held:
            try:
                write.get()
            except NbflowError as error:
                self.shared.unreadable.setdefault(write.step, str(error))
                return False
        return can_be_read_again(write)


def _may_tell_a_dry_run(node: Node, record: StepRecord) -> bool:
    """Whether it could look at ``ctx.dry_run``, or failed, as a step does that tries to write to a database in one."""
    says_so = record.result is not None and DRY_RUN_ONLY in record.result.decisions
    return (
        says_so or not node.step.is_built_in() or node.takes_ctx() or (record.error is not None and not node.is_block)
    )


def _assigned(records: Iterable[StepRecord]) -> list[Assignment]:
    return [each for record in records if record.result for each in record.result.assigned]


def _names(outline: Outline, branch: Branch) -> list[str]:
    """The names in the list that had this place in an earlier run's flow."""
    if branch.owner is None:
        return [step.name for step in outline.ports[0].steps]
    block = outline.steps.get(branch.owner.name)
    lists = [each for each in block.branches if each.label == branch.label] if block else []
    return [step.name for each in lists for step in each.steps]


def _fork_broke(source: Node, records: Records) -> bool:
    """Whether a condition that raised kept a ``fork="first"`` from trying its other edges."""
    targets = (records.own.get(link.target.name) for link in source.outgoing) if source.fork == "first" else ()
    return any(record is not None and "broken" in record.edges for record in targets)


def _last_writes_are_whole(reused: list[tuple[Reuse, StepRecord]], needed: frozenset[str] | None) -> bool:
    """Whether the values that a While passes on, from the iterations that it reuses whole, are all there."""
    result = [record.result for scope, record in reused if record.result and scope.complete]
    last = {name: write for each in result for name, write in each.written.items()}
    return all(write.whole for name, write in last.items() if needed is None or name in needed)
