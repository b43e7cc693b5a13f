"""Chooses the policies of a run. A new policy is added here, and nowhere in the engine."""

from __future__ import annotations

from typing import cast

from nbflow.policies.breakpoints import Breakpoints
from nbflow.policies.cache.policy import Cache
from nbflow.policies.delivery.rules import Delivery, keeps_state
from nbflow.policies.dry_run import DryRun
from nbflow.policies.fakes import Fakes
from nbflow.policies.resume.dependencies import Dependencies
from nbflow.policies.resume.reuse import Resume
from nbflow.policies.retry import Retries
from nbflow.policies.timeout import Timeouts
from nbflow.policies.until import Until
from nbflow.runtime.options import RunOptions
from nbflow.runtime.policy import Policy
from nbflow.runtime.scope import FlowRun
from nbflow.views.display import gets_live_view
from nbflow.workspace.backend import WorkspaceBackend
from nbflow.workspace.cache import CacheStore
from nbflow.workspace.handover import Caller
from nbflow.workspace.state import StateStore


def choose_policies(flow: FlowRun, options: RunOptions, caller: Caller | None) -> list[Policy]:
    """Return the policies that this run needs, the outermost first."""
    nodes = [node for plan in flow.plan.walk() for node in plan.nodes]
    policies: list[Policy] = []
    if options.until is not None:
        policies.append(Until(flow.plan.node(options.until)))
    if options.background or gets_live_view(options.show):
        policies.append(Breakpoints(options.pause_before))
    if flow.decisions:
        policies.append(Resume())
    policies.append(Dependencies())
    if options.cache:
        forced = flow.plan.node(options.from_step) if options.from_step else None
        policies.append(Cache(CacheStore(flow.backend.home, flow.record._column_digests), forced))
    if options.dry_run:
        policies.append(DryRun(warn=options.fake is None))
    if any(node.retry for node in nodes):
        policies.append(Retries())
    if any(node.timeout for node in nodes):
        policies.append(Timeouts())
    if options.fake is not None:
        policies.append(Fakes(flow.plan, options.fake))
    if caller or keeps_state(flow.plan):
        _warn_of_lost_state(flow)
        policies.append(Delivery(caller.hand_over if caller else None))
    return policies


def _warn_of_lost_state(flow: FlowRun) -> None:
    for _, backend in cast(WorkspaceBackend, flow.backend).with_called(flow.plan):
        if (store := StateStore(backend.home)).is_truncated():
            flow.record.add_warning(
                f"{store.file.path} is empty, so any state that it held is lost: every row counts as new, and deleted "
                "rows are not reported. If a copy or restore cut it short, put back a backup."
            )
