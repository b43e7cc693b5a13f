"""Steps that note what ran, for tests of control flow."""

import threading
import time

import nbflow as nf


def doze(seconds):
    """Sleep in slices: Python misses a signal that comes just as a sleep begins, until that sleep ends."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))


class Probe:
    """Makes steps, and keeps the order in which they ran."""

    def __init__(self):
        self.ran = []
        self._events = {}

    def event(self, name):
        return self._events.setdefault(name, threading.Event())

    def ok(self, name, value=None, *, waits_for=None, linger=0.0, **settings):
        """A step that succeeds. It can first wait until the step ``waits_for`` has run, and then a little more."""

        def step():
            self.event(f"{name} started").set()
            if waits_for:
                assert self.event(waits_for).wait(30)
            doze(linger)
            self.ran.append(name)
            self.event(name).set()
            return value

        return nf.Python(step, name=name, **settings)

    def bad(self, name, *, times=None, waits_for=None, kind=ValueError, **settings):
        """A step that fails, or with ``times`` only that often."""

        def step():
            if waits_for:
                assert self.event(waits_for).wait(30)
            self.ran.append(name)
            self.event(name).set()
            if times is None or self.ran.count(name) <= times:
                raise kind(f"{name} broke")

        return nf.Python(step, name=name, **settings)

    def until_cancelled(self, name, **settings):
        def step(ctx):
            self.event(f"{name} started").set()
            while not ctx.cancelled:
                time.sleep(0.005)
            self.ran.append(name)
            return "late"

        return nf.Python(step, name=name, **settings)

    def stuck(self, name, **settings):
        """A step that ignores a cancel until the event ``release`` is set."""

        def step(ctx):
            self.event(f"{name} started").set()
            self.event("release").wait(60)
            ctx.variables["late"] = True
            self.event(name).set()

        return nf.Python(step, name=name, **settings)


def run(steps, input=None, **settings):
    """Run a flow of these steps without raising. Each setting goes to the flow or the run, whichever takes it."""
    for_run = {key: settings.pop(key) for key in ("max_parallel", "dry_run", "pause_before") if key in settings}
    return nf.Flow("f", steps, **settings).run(input=input, check=False, **for_run)


def failed(flow, *arguments, **options):
    result = flow.run(*arguments, check=False, **options)
    assert result.status == "failed"
    return result


def statuses(run, *names):
    return [run[name].status for name in names]


def at_once(times):
    return nf.Retry(times, delay=0)
