"""Takes a step's result from the cache, or runs the step under a watch and says why it had to."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128_hexdigest

from nbflow.core.errors import NbflowError
from nbflow.core.fingerprints import packages
from nbflow.core.fingerprints.facts import Fact, for_resume, outdated
from nbflow.core.fingerprints.fingerprint import Fingerprint, changes, phrase
from nbflow.core.fingerprints.watching import Watch, watching
from nbflow.core.secrets import mask
from nbflow.model.plan import Effect, Node
from nbflow.model.step import Step
from nbflow.policies.cache.keys import Keys, holds_secret
from nbflow.policies.cache.results import Packed, Unpacked
from nbflow.policies.cache.store import CacheMiss, Header, ResultStore
from nbflow.runtime.capture import PRINTED
from nbflow.runtime.context import Attempt, StepContext
from nbflow.runtime.policy import Call, Policy
from nbflow.runtime.scope import FlowRun, Outcome, Session

_FILES = "the list of its files"
_OUTSIDE = "it reads the outside world, which may have changed"


@dataclass
class _Lookup:
    """What is known of a step before it runs."""

    key: Fingerprint
    variables: Mapping[str, Any]
    files: list[str] | None
    folders: list[Fact]
    """Those that were listed to find the files."""
    max_age: float | None
    """None unless the user vouches for the step."""
    started: float


class Cache(Policy):
    """``forced`` is a step that runs whatever the cache holds, with those inside it: a resume's ``from_step``."""

    def __init__(self, store: ResultStore, forced: Node | None = None) -> None:
        self._store, self._forced, self._keys = store, forced, Keys(store.memo)
        self._packages = packages.installed()
        self._packages_key = _digest(self._packages)
        self._latest: dict[Node, Fingerprint] = {}
        self._stored = False

    def wrap(self, node: Node, call: Call) -> Call:
        return call if node.is_block else functools.partial(self._run, call)

    def run_ending(self, session: Session, flow: FlowRun) -> None:
        """Note each step's latest fingerprint, against which the next run explains its misses."""
        for node, key in list(self._latest.items()):
            if self._earlier_parts(node) != key.parts:
                self._store.put(_step_key(node), key.parts, private=holds_secret(key))
        if self._stored:
            self._store.put(self._packages_key, self._packages)
        for warning in self._store.close():
            flow.record.add_warning(warning)

    def _run(self, call: Call, attempt: Attempt) -> Outcome:
        record, lookup = attempt.record, None
        if record.reused:
            return call(attempt)
        try:
            lookup = self._look(attempt)
            attempt.work = self._find(attempt, lookup).give
            record.cached = True
            self._latest[attempt.node] = lookup.key
        except Exception as fault:
            record.cache_reason = _reason(fault)
        if record.cached or lookup is None:
            return call(attempt)
        return self._run_and_keep(call, attempt, lookup)

    def _look(self, attempt: Attempt) -> _Lookup:
        """Fingerprint the step, or raise CacheMiss if it must run whatever the cache holds."""
        node, started = attempt.node, time.time()
        setting = _setting(attempt)
        if node.is_write:
            raise CacheMiss("it is a write, which always runs")
        if setting is False:
            raise CacheMiss("it has cache=False")
        if not node.step.cacheable:
            raise CacheMiss(f"a {type(node.step).__name__} step always runs")
        if not set(node.declaration.assigns).isdisjoint(node.declaration.reads or ()):
            raise CacheMiss("it reads a variable that it assigns")
        if setting is None and (node.takes_ctx() or not node.step.is_built_in()):
            raise CacheMiss("it uses ctx, through which it can do anything")
        outside = node.declaration.effect is not Effect.COMPUTE
        if setting is None and outside and type(node.step).local_files is Step.local_files:
            raise CacheMiss(_OUTSIDE)
        variables = attempt.flow.variables.snapshot
        key = self._keys.of_step(attempt, variables)
        # A function that gives a path is not to be called twice unless it is known to be pure.
        with watching(thorough=False, audit=False) as search:
            paths = node.step.local_files(StepContext(attempt)) if node.step.is_built_in() and not key.doubts else None
        if setting is None and (key.doubts or (outside and paths is None)):
            raise CacheMiss(_OUTSIDE if outside else key.doubts[0])
        files = None if paths is None else list(map(str, paths))
        key.parts[_FILES] = _digest(files)
        return _Lookup(
            key, variables, files, list(search.facts.values()), float("inf") if setting is True else setting, started
        )

    def _find(self, attempt: Attempt, lookup: _Lookup) -> Unpacked:
        key = lookup.key
        if self._forced in attempt.node.outward():
            raise CacheMiss("from_step names it")
        if (entry := self._store.get(key.digest)) is None:
            if (earlier := self._earlier_parts(attempt.node)) is None:
                raise CacheMiss("it has no earlier result in the cache")
            changed = changes(earlier, key.parts)
            raise CacheMiss(phrase(changed) if changed else "its earlier result is no longer in the cache")
        header = entry.header
        facts = [Fact(*fact) for fact in header["facts"]]
        if changed := outdated(facts) or self._replaced_packages(header):
            raise CacheMiss(phrase(changed))
        if lookup.max_age is None and header["doubts"]:
            raise CacheMiss(header["doubts"][0])
        if lookup.max_age is not None and not 0 <= time.time() - header["time"] <= lookup.max_age:
            raise CacheMiss(f"its earlier result is more than {lookup.max_age:g} seconds old")
        found = Unpacked(entry, attempt, key, self._keys)
        attempt.record.files = for_resume([*facts, *lookup.folders], key.usage)
        return found

    def _run_and_keep(self, call: Call, attempt: Attempt, lookup: _Lookup) -> Outcome:
        work, watches = attempt.work, []

        def watched(attempt: Attempt) -> None:
            attempt.kept[PRINTED] = []
            with watching() as watch:
                watches.append(watch)
                for path in lookup.files or ():
                    watch.read("file", path)
                work(attempt)

        attempt.work = watched
        outcome = call(attempt)
        record = attempt.record
        if not (outcome.failures or outcome.cut or record.skip):
            try:
                self._keep(attempt, lookup, watches[0])
            except Exception as fault:
                record.cache_reason = _reason(fault)
        return outcome

    def _keep(self, attempt: Attempt, lookup: _Lookup, watch: Watch) -> None:
        """Store the result of a step that has succeeded, or raise CacheMiss with the reason not to."""
        node, key, doubts = attempt.node, lookup.key, list(watch.doubts)
        self._latest[node] = key
        if attempt.cluster is not None and node.step.runs_code and not getattr(node.step, "local", False):
            doubts.append("it runs on the cluster, where what it reads cannot be seen")
        doubts += [
            f"its query names {name!r} in a text that it builds or reads" for name in key.missed_globals(watch.queried)
        ]
        if attempt.record.attempts > 1:
            raise CacheMiss("it needed more than one attempt")
        if doubts and lookup.max_age is None:
            raise CacheMiss(doubts[0])
        # Its own assignments aside, what it read must be as it was, whether it or a parallel step changed that.
        own = {name: lookup.variables[name] for _, name, _ in attempt.result.assigned if name in lookup.variables}
        variables = {name: attempt.flow.variables.snapshot[name] for name in lookup.variables} | own
        changed = changes(key.parts, self._keys.of_step(attempt, variables).parts | {_FILES: key.parts[_FILES]})
        # The list of its files is in its key, so what else their folder holds does not matter.
        seen = [fact for fact in watch.facts.values() if lookup.files is None or fact.kind not in ("listing", "exists")]
        changed += outdated(seen)
        if lookup.max_age is not None:
            # The user vouches for a client object's counters, say, and for the files that the step writes.
            changed = [label for label in changed if label in key.inputs]
        if changed:
            raise CacheMiss(f"{phrase(changed)} while it ran")
        packed = Packed(attempt, key, self._keys)
        facts = [list(fact) for fact in seen if lookup.max_age is None or fact.holds()]
        header: Header = {"facts": facts, "doubts": doubts, "time": lookup.started, "packages": self._packages_key}
        header["generator"] = watch.generator
        private = packed.private or watch.secret or holds_secret(key)
        self._store.put(key.digest, packed.header | header, packed.values, private=private)
        self._stored = True

    def _replaced_packages(self, header: Header) -> list[str]:
        """Return the packages that were upgraded or removed. Any of them may be used by one that the step uses."""
        if header["packages"] == self._packages_key:
            return []
        if (then := self._store.get(header["packages"])) is None:
            return ["the installed packages"]
        then.load()
        return [f"the package {name!r}" for name, stamp in then.header.items() if self._packages.get(name) != stamp]

    def _earlier_parts(self, node: Node) -> Header | None:
        try:
            entry = self._store.get(_step_key(node))
        except CacheMiss:
            return None
        return entry.header if entry else None


def _setting(attempt: Attempt) -> bool | float | None:
    """Return the step's ``cache``, or else that of the nearest block or calling step that has one."""
    callers = [each for each in reversed(attempt.scope.place) if isinstance(each, Node)]
    around = (each for node in (attempt.node, *callers) for each in node.outward())
    return next((each.cache for each in around if each.cache is not None), None)


def _reason(fault: Exception) -> str:
    """Explain a miss. Whatever goes wrong in the cache, the step runs, and reports its own errors."""
    if isinstance(fault, CacheMiss):
        return mask(str(fault))
    cause = str(fault).rstrip(".") if isinstance(fault, NbflowError) else repr(fault)
    return mask(f"the cache cannot tell what it depends on ({cause})")


def _step_key(node: Node) -> str:
    return _digest([node.plan.name, node.name])


def _digest(data: object) -> str:
    return xxh3_128_hexdigest(json.dumps(data, sort_keys=True).encode())
