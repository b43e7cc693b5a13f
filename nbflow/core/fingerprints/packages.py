"""Installed packages: telling them from the user's own code, and noticing when one is replaced."""

from __future__ import annotations

import functools
import importlib.util
import os
import site
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

_OWN_FOLDER = Path(__file__).parents[2]
_PROCESS = os.urandom(8).hex()
_HEAP_TYPE = 1 << 9


@functools.cache
def _site_folders() -> tuple[str, ...]:
    found = [*site.getsitepackages(), site.getusersitepackages()]
    found += [each for each in sys.path if os.path.basename(each) in ("site-packages", "dist-packages")]
    # On Windows the first of these is the environment's root, which may hold the user's project too.
    return tuple(dict.fromkeys(each for each in found if each != sys.prefix))


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Return the folders of Python, of nbflow and of the installed packages."""
    folders = [*_site_folders(), sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), str(_OWN_FOLDER)]
    folders.append(os.path.join(sys.base_prefix, "DLLs"))
    return tuple({os.path.join(spelling, "") for each in folders for spelling in (each, os.path.realpath(each))})


def is_library_file(path: object) -> bool:
    """Return whether a file is part of Python, of nbflow or of an installed package."""
    return isinstance(path, str) and path.startswith(library_folders())


def is_library(module_name: str) -> bool:
    """Return whether a module is part of Python, of nbflow or of an installed package. It is not imported."""
    top = module_name.partition(".")[0]
    if top in sys.builtin_module_names:
        return True
    if (module := sys.modules.get(top)) is not None:
        places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    elif top.isidentifier() and (spec := importlib.util.find_spec(top)):
        places = [spec.origin, *(spec.submodule_search_locations or ())]
    else:
        return False
    return top != "__main__" and any(map(is_library_file, places))


def installed() -> dict[str, str]:
    """Return a stamp for Python, nbflow and each installed distribution, which changes when it is installed again."""
    found = {"python": sys.version, "nbflow": _own_stamp()}
    for folder in _site_folders():
        if os.path.isdir(folder):
            found = _distributions(folder, os.stat(folder).st_mtime_ns) | found
    return found


@functools.lru_cache(maxsize=16)
def _distributions(folder: str, modified: int) -> dict[str, str]:
    with os.scandir(folder) as entries:
        infos = [entry for entry in entries if entry.name.endswith((".dist-info", ".egg-info"))]
    return {info.name.partition("-")[0]: f"{info.name} {_stamp(info.stat().st_mtime)}" for info in infos}


@functools.cache
def _own_stamp() -> str:
    """Use the files' times, since a checkout changes while its version stays."""
    return _stamp(_last_change(str(_OWN_FOLDER)))


def _last_change(folder: str) -> float:
    with os.scandir(folder) as entries:
        found = [each for each in entries if each.name != "__pycache__"]
    inner = [_last_change(each.path) for each in found if each.is_dir()]
    return max([0.0, *inner, *(each.stat().st_mtime for each in found if each.name.endswith(".py"))])


def _stamp(modified: float) -> str:
    """Make what was installed while this process ran unique to it: it may still be running the old code."""
    return f"{modified} {_PROCESS}" if modified > _process_start() else str(modified)


@functools.cache
def _process_start() -> float:
    import psutil

    return psutil.Process().create_time()


def is_library_function(function: Any) -> bool:
    return is_library_file(function.__globals__.get("__file__")) and function.__globals__["__name__"] != "__main__"


def is_importable(value: Any) -> bool:
    names = value.__qualname__.split(".")
    return (
        functools.reduce(lambda owner, name: getattr(owner, name, None), names, sys.modules.get(value.__module__))
        is value
    )


def is_users(value: Any) -> bool:
    """Return whether this is a function, class or module that counts by its content."""
    if isinstance(value, types.FunctionType):
        return not is_library_function(value)
    if isinstance(value, types.ModuleType):
        return not is_library(value.__name__)
    if not isinstance(value, type) or not value.__flags__ & _HEAP_TYPE:
        return False
    if not isinstance(value.__module__, str):
        return False
    # A class that exec() or a factory made may claim any module.
    in_python = "__dict__" in vars(value) or "__slots__" in vars(value) or value.__module__ in ("builtins", "types")
    return not is_library(value.__module__) or (in_python and not is_importable(value))
