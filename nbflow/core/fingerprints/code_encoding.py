"""How functions, classes and modules go into a fingerprint, with the variables that they use."""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import os
import random
import re
import sys
import types
import weakref
from collections import deque
from typing import Any

import numpy as np

from nbflow.core.fingerprints.bytecode import Bytecode, Chain, read_bytecode
from nbflow.core.fingerprints.data_encoding import PLAIN, DataEncoder
from nbflow.core.fingerprints.hazards import Usage
from nbflow.core.fingerprints.packages import is_importable, is_library, is_users

_NATIVE_DESCRIPTORS = (
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
_IGNORED_IN_CLASSES = frozenset({
    "__annotate_func__", "__annotations__", "__annotations_cache__", "__classdictcell__", "__dict__", "__doc__",
    "__firstlineno__", "__module__", "__signature__", "__slotnames__", "__weakref__", "_abc_impl",
    "_value2member_map_",
})  # fmt: skip
_MUTATORS = frozenset(
    {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
)
_MEMOIZED = type(functools.cache(len))
_COMPILED_FUNCTIONS = ("builtin_function_or_method", "builtin_method", "method-wrapper", "cython_function_or_method")
_MISSING = object()


class Encoder(DataEncoder):
    """Feeds one part's code and data to a hash."""

    def _code_like(self, value: Any) -> bool:
        if isinstance(value, types.ModuleType):
            self._library_name(value.__name__)
        elif isinstance(value, type):
            self._library_name(f"{value.__module__}.{value.__qualname__}")
        elif isinstance(value, _MEMOIZED):
            self._memoized(value)
        elif isinstance(value, types.FunctionType):
            self._library_function(value)
        elif type(value).__name__ in _COMPILED_FUNCTIONS:
            self._native_function(value)
        elif isinstance(value, types.MethodType):
            self.usage.attributes.add(value.__name__)
            self._method(value.__func__, value.__self__)
        elif _is_shared_generator(value):
            self.tag("shared generator")  # SciPy's distributions hold it. A watch sees whether it is used.
        elif isinstance(value, _NATIVE_DESCRIPTORS):
            self.tag("descriptor", value.__qualname__)
        elif isinstance(value, staticmethod | classmethod):
            self.items([type(value), value.__func__])
        elif isinstance(value, property):
            self.items(["property", value.fget, value.fset, value.fdel])
        elif isinstance(value, functools.cached_property):
            self.items(["cached", value.func])
        elif isinstance(value, weakref.ref):
            self.items(["weak", value()])
        elif isinstance(value, types.CodeType):
            self.tag(read_bytecode(value).digest)
        elif isinstance(value, re.Pattern):
            self.tag("pattern", value.pattern, value.flags)
        elif value is os.environ:
            self._library_name("os.environ")
            self.usage.attributes.add("environ")
        elif value is sys.stdout or value is sys.stderr:
            self.tag("output")
        else:
            return False
        return True

    def _method(self, function: Any, owner: Any) -> None:
        if _is_shared_generator(owner):
            self._library_name("random.random")
        self.items([function, owner])

    def _memoized(self, wrapper: Any) -> None:
        """Encode a function that remembers its results, which may be from before a change to what it reads."""
        self.value(function := wrapper.__wrapped__)
        if isinstance(function, types.FunctionType) and is_users(function) and not _is_closed(wrapper):
            self.owner.doubts.append(
                f"the helper {function.__name__!r} remembers its results, which hides what it reads"
            )

    def _library_function(self, function: Any) -> None:
        self._library_name(f"{function.__module__}.{function.__qualname__}")
        if is_importable(function) and is_library(function.__module__):
            return
        # A library made it for the user, as a decorator does.
        self.tag(read_bytecode(function.__code__).digest)
        if hasattr(function, "registry") and hasattr(function, "dispatch"):
            self.value(function.registry)
        else:
            self.items([*_closure(function).values(), function.__defaults__, function.__kwdefaults__])

    def _native_function(self, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        if owner is None or isinstance(owner, types.ModuleType):
            module = getattr(function, "__module__", None) or getattr(owner, "__name__", "builtins")
            if not is_library(module):
                self._give_up("compiled function")
            self._library_name(f"{module}.{function.__name__}")
            if function.__name__ == "seed" and module.startswith("numpy.random"):
                self._library_name("random.seed")  # A watch sees only the calls that go through the module.
        else:
            self.usage.attributes.add(function.__name__)
            self._method(function.__name__, owner)

    def function(self, function: Any) -> None:
        """Encode one of the user's functions, with references to all that it uses."""
        code, namespace, owner = read_bytecode(function.__code__), function.__globals__, self.owner
        owner.has_code = True
        owner.namespaces[id(namespace)] = namespace
        owner.doubts += [f"it changes the global {name!r}" for name in sorted(code.assigned)]
        self.usage.attributes |= code.attributes
        self.usage.methods |= code.methods
        self.usage.texts |= code.texts
        self.usage.keywords |= code.keywords
        self.tag(code.digest, _annotations(function))
        if "__name__" in code.attributes or "__doc__" in code.attributes:
            self.tag(function.__name__, function.__doc__)
        self.items([function.__defaults__, function.__kwdefaults__, function.__dict__])
        for name, *attributes in code.globals:
            if name in namespace:
                self._variable((id(namespace), name), f"the global {name!r}", namespace[name], attributes)
            elif hasattr(builtins, name):
                self.value(getattr(builtins, name))
                self.usage.library_names.add(f"builtins.{name}")
            else:
                self.tag("undefined")
        closure = _closure(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name, *attributes in [*code.locals, *((name,) for name in closure if not _starts_chain(name, code))]:
            if name in closure:
                self._variable(id(cells[name]), f"the enclosed variable {name!r}", closure[name], attributes)
            else:
                self.usage.methods.update(attributes)
        for module, level, taken, name in code.imports:
            chains = [chain[1:] for chain in (*code.locals, *code.globals) if chain[0] == name]
            self._import(importlib.util.resolve_name("." * level + module, namespace.get("__package__")), taken, chains)

    def _variable(self, key: object, label: str, value: Any, attributes: list[str]) -> None:
        """Encode a use of a variable. Of a module, only the member that is used counts."""
        while isinstance(value, types.ModuleType) and attributes:
            module, (name, *attributes) = value, attributes
            if not is_users(module):
                self._library_member(module, name, attributes)
                return
            key, label = (id(vars(module)), name), f"the global {name!r} of the module {module.__name__!r}"
            if (value := getattr(module, name, _MISSING)) is _MISSING:
                self.tag("undefined")
                return
        if isinstance(value, type | types.FunctionType | types.ModuleType | types.BuiltinFunctionType):
            self.usage.methods.update(attributes if isinstance(value, type) else ())
            self.value(value)
            self._version(getattr(value, "__module__", None) or value.__name__)
            return
        if attributes[:1] == ["value"] and type(value).__module__.startswith("ipywidgets."):
            key, label, value = (key, "value"), f"the value of {label}", value.value
        self.usage.methods.update(attributes)
        label = self.owner.queue(key, label, lambda encoder: encoder.value(value), value)
        self.tag(label)
        self.owner.data.add(label)
        if attributes and attributes[-1] in _MUTATORS and isinstance(value, list | dict | set | deque):
            self.owner.mutated.add(label)

    def _library_member(self, module: types.ModuleType, name: str, attributes: list[str]) -> None:
        dotted, value = f"{module.__name__}.{name}", getattr(module, name, None)
        while isinstance(value, types.ModuleType) and attributes:
            name, *attributes = attributes
            dotted, value = f"{dotted}.{name}", getattr(value, name, None)
        self._library_name(dotted)
        self.usage.library_names.update(f"{dotted}.{attribute}" for attribute in attributes[:1])
        self._version(module.__name__)
        if type(value).__name__ in _COMPILED_FUNCTIONS:
            return
        # The user may have replaced it, or it is a setting such as sys.argv.
        if (is_users(value) or is_users(type(value)) or type(value) in (*PLAIN, list)) and name != "path":
            self.value(value)

    def _version(self, module: str) -> None:
        package = module.partition(".")[0]
        if package not in sys.stdlib_module_names and package != "nbflow" and is_library(package):
            version = str(vars(sys.modules[package]).get("__version__")) if package in sys.modules else ""
            self.owner.queue(package, f"the package {package!r}", lambda encoder: encoder.tag(version))

    def _import(self, module: str, taken: Chain, chains: list[Chain]) -> None:
        """Encode an import inside a function. A package is left unimported, since that may take seconds."""
        if is_library(module):
            self._library_name(".".join((module, *taken)))
            self.usage.library_names.update(".".join((module, *taken, *chain)) for chain in chains)
            return
        if not self.owner.imports and not _is_imported(module, taken):
            self.owner.incomplete = True
            return
        try:
            found = __import__(module, fromlist=taken[:1] or ["__name__"])
        except ImportError:
            self.tag("no module")
            return
        for chain in chains:
            self._variable(None, "", found, [*taken, *chain])

    def definition(self, kind: type) -> None:
        """Encode one of the user's classes."""
        self.tag(kind.__name__, _annotations(kind))
        self.items([type(kind), *kind.__bases__])
        for name, member in list(vars(kind).items()):
            if name not in _IGNORED_IN_CLASSES:
                self.tag(name)
                self.value(member)

    def module(self, module: types.ModuleType) -> None:
        """Encode one of the user's modules that is used as a whole."""
        for name in sorted(vars(module)):
            if not name.startswith("__"):
                self.tag(name)
                self._variable(None, "", module, [name])


def _is_shared_generator(value: Any) -> bool:
    return value is random._inst or value is np.random.mtrand._rand


def _is_closed(wrapper: Any) -> bool:
    """Return whether a memoized function's results follow from its arguments and its own code alone."""
    function = wrapper.__wrapped__
    code, names = read_bytecode(function.__code__), function.__globals__
    reached = [*(names[name] for name, *_ in code.globals if name in names), *_closure(function).values()]
    usage = Usage(library_names={chain[-1] for chain in code.globals}, attributes=code.attributes)
    if usage.may_look_at_files() or usage.reads_environment() or not all(is_library(each[0]) for each in code.imports):
        return False
    kinds = types.ModuleType | types.FunctionType | types.BuiltinFunctionType | type
    return all(each is wrapper or (isinstance(each, kinds) and not is_users(each)) for each in reached)


def _is_imported(module: str, taken: Chain) -> bool:
    return module in sys.modules and all(hasattr(sys.modules[module], name) for name in taken[:1])


def _starts_chain(name: str, code: Bytecode) -> bool:
    return any(chain[0] == name for chain in code.locals)


def _closure(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            found[name] = None
    return found


def _annotations(owner: Any) -> str:
    """Return the annotations as text. They decide which library's table a function is given."""
    return re.sub(r" at 0x\w+", "", repr(getattr(owner, "__annotations__", None) or {}))
