"""Find a user's own class, know its code by a hash, and point at its line when it fails."""

import ast
import inspect
import linecache
import re
import sys
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from updn.errors import UpdnError, brief, unknown
from updn.factory.plugin_source import definition, file_of, standalone_source

Spec = str | type  # A built-in name, `FILE.py:CLASS`, `module:Class` or the class itself.

_files: set[str] = set()  # Of the plug-ins that this process has loaded.


@dataclass(frozen=True)
class Plugin:
    cls: type[Any]
    name: str  # `FILE.py:CLASS` or `module:Class`, with no folder.
    files: dict[str, str]  # Its code, by file name.

    @property
    def hash(self) -> str:
        return xxhash.xxh3_64_hexdigest("\0".join([self.cls.__name__, *self.files.values()]).encode())

    def accepts(self, method: str, *arguments: str) -> bool:
        try:
            return bool(inspect.signature(getattr(self.cls, method)).bind("self", *arguments))
        except TypeError:
            return False

    def error(self, message: str) -> UpdnError:
        """For a fault of the class as a whole."""
        node = definition(self.cls)[1]
        return UpdnError(f"{file_of(self.cls)}, line {node.lineno if node else 1}: {self.cls.__name__} {message}")


def is_plugin(spec: Spec | None) -> bool:
    return isinstance(spec, type) or ":" in str(spec)


def plugin_name(spec: Spec) -> str:
    """A short name to show: a built-in one as it is, and of a plug-in its class's."""
    return spec.__name__ if isinstance(spec, type) else spec.rpartition(":")[2]


def plugin_hashes(variant: Spec | None, objective: Spec | None) -> dict[str, str]:
    specs = {"variant": variant, "objective": objective}
    return {role: load_plugin(spec).hash for role, spec in specs.items() if spec and is_plugin(spec)}


def load_plugin(spec: Spec) -> Plugin:
    if isinstance(spec, type):
        _files.add(file := file_of(spec))
        name = Path(file).name if file.endswith(".py") else "plugin.py"
        code = repr(
            [(key, getattr(getattr(value, "__code__", 0), "co_code", value)) for key, value in vars(spec).items()]
        )
        with suppress(UpdnError):  # The rest of the file may be the script that calls updn, and may change freely.
            code = standalone_source(spec) + "\n"
        return Plugin(spec, f"{name}:{spec.__name__}", {name: re.sub(" at 0x[0-9a-f]+", "", code)})
    source, _, name = spec.rpartition(":")
    with blaming_plugins():
        module = _run_file(Path(source).expanduser()) if source.endswith(".py") else _import(source)
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise unknown(
            f"class of {source}", name, [key for key, cls in classes.items() if cls.__module__ == module.__name__]
        )
    files = _with_neighbours(Path(str(module.__file__)), {})
    _files.update(map(str, files), [file_of(classes[name])])
    return Plugin(classes[name], f"{Path(source).name}:{name}", {path.name: text for path, text in files.items()})


def _with_neighbours(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    """The text of a file, and of those beside it that it imports."""
    with tokenize.open(path) as stream:
        found[path] = stream.read()
    for node in ast.walk(ast.parse(found[path], path)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]:
                if (other := path.with_name(f"{name.rpartition('.')[2]}.py")).is_file() and other not in found:
                    _with_neighbours(other, found)
    return found


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ModuleNotFoundError, TypeError, ValueError) as error:
        raise UpdnError(f"Could not import {name!r} ({brief(error)}). For a file, write FILE.py:CLASS.") from error


def _run_file(path: Path) -> ModuleType:
    """The module that a file defines now. It runs again only if it, or a file that it imports, has changed."""
    if not path.is_file():
        raise UpdnError(f"{path}: no such file.")
    _files.add(str(path := path.resolve()))
    files = _with_neighbours(path, {})
    name = "updn_plugin_" + xxhash.xxh3_64_hexdigest(repr(files).encode())
    if name not in sys.modules:
        _files.update(map(str, files))
        for other in files:
            linecache.checkcache(str(other))
            if other != path and getattr(sys.modules.get(other.stem), "__file__", None) in _files:  # Outdated.
                del sys.modules[other.stem]
        sys.path.insert(0, str(path.parent))
        try:
            run_module(name, files[path], __file__=str(path))
        finally:
            sys.path.remove(str(path.parent))
        neighbours = {other.stem: sys.modules[other.stem] for other in files if other.stem in sys.modules}
        for module in sys.modules[name], *neighbours.values():  # Another plug-in's may have the same names.
            vars(module)["__neighbours__"] = neighbours
    return sys.modules[name]


def run_module(name: str, code: str, **names: object) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(names)
    try:
        exec(compile(code, str(names.get("__file__", name)), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """Turn an error that passed through a plug-in into a message with the plug-in's own file and line."""
    try:
        yield
    except UpdnError:
        raise
    except Exception as error:
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places = [place for place in frames if place[0] in _files]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((str(error.filename), error.lineno))
        if not places:
            raise
        cause = error.msg if isinstance(error, SyntaxError) else brief(error)
        raise UpdnError("{}, line {}: {}: {}.".format(*places[-1], type(error).__name__, cause)) from error
