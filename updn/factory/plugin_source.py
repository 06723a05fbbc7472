"""Cut a class out of a user's file, with the definitions and imports that it needs and nothing else."""

import ast
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from updn.errors import UpdnError


def _functions(cls: type) -> list[Any]:
    return [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]


def file_of(cls: type) -> str:
    """Where a class was written. In a notebook, only its methods know."""
    return next(
        (one.__code__.co_filename for one in _functions(cls)), getattr(sys.modules[cls.__module__], "__file__", "")
    )


def definition(cls: type) -> tuple[str, ast.ClassDef | None]:
    """The text of a class's file, and the class in it."""
    text = "".join(linecache.getlines(file_of(cls)))
    inside = next((one.__code__.co_firstlineno for one in _functions(cls)), None)
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef) and node.name == cls.__name__]
    return text, next(
        (node for node in nodes[::-1] if inside is None or node.lineno <= inside <= node.end_lineno), None
    )  # type: ignore[operator]


def standalone_source(cls: type) -> str:
    """Code that defines `cls` in a file of its own. What it takes from the user's other files is copied in."""
    text, node = definition(cls)
    if node is None:
        raise UpdnError(f"The code of {cls.__name__} can't be found, so it can't be saved. Define it in a file.")
    scope = vars(sys.modules[cls.__module__]) | {cls.__name__: cls}
    for function in _functions(cls):
        scope = scope | function.__globals__ | inspect.getclosurevars(function).nonlocals
    pieces = [*_needs(node, text, scope, {cls.__name__}), _text(node, text)]
    return "\n\n\n".join(sorted(dict.fromkeys(pieces), key=lambda piece: not piece.startswith(("import ", "from "))))


def _text(node: ast.stmt, text: str) -> str:
    first = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
    return textwrap.dedent("\n".join(text.split("\n")[first - 1 : node.end_lineno]))


def _needs(node: ast.AST, text: str, scope: dict[str, Any], seen: set[str]) -> Iterator[str]:
    """The code for each name of `scope` that `node` reads, each after what it needs itself."""
    names = [one for one in ast.walk(node) if isinstance(one, ast.Name)]
    own = {one.id for one in names if not isinstance(one.ctx, ast.Load)}
    own |= {one.arg for one in ast.walk(node) if isinstance(one, ast.arg)}
    for name in (one.id for one in names if one.id in scope and not one.id.startswith("__")):
        if name not in seen:
            seen.add(name)
            try:
                yield from _defined(name, text, scope, seen)
            except UpdnError:
                if name not in own:  # Otherwise it is a local variable that shares the name.
                    raise


def _defined(name: str, text: str, scope: dict[str, Any], seen: set[str]) -> Iterator[str]:
    value, statements = scope[name], [node for node in ast.parse(text).body if name in _bound(node)]
    home = value if isinstance(value, ModuleType) else inspect.getmodule(value)
    if isinstance(value, ModuleType) and _is_users(value, scope):
        raise UpdnError(f"A saved model can't carry the module {name}. Write `from {name} import ...` instead.")
    for node in statements:
        if isinstance(node, ast.Import):
            yield f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
        elif isinstance(node, ast.ImportFrom):
            place = "." * node.level + (node.module or "")
            module = scope.get("__neighbours__", {}).get(place) or import_module(place, scope.get("__package__"))
            original = next(alias.name for alias in node.names if (alias.asname or alias.name) == name)
            if _is_users(module, scope):
                yield from _defined(original, inspect.getsource(module), vars(module), seen)
                yield from [f"{name} = {original}"] * (name != original)
            else:  # A saved model's copy of updn's code has the modules, but not the packages that re-export them.
                source = home if home and module.__name__.partition(".")[0] == "updn" else module
                yield f"from {source.__name__} import {original}" + f" as {name}" * (name != original)
        else:
            yield from _needs(node, text, scope, seen)
            yield _text(node, text)
    if statements:
        return
    # It comes from another cell of a notebook, or from an enclosing function.
    if isinstance(value, ModuleType):
        yield f"import {value.__name__} as {name}"
    elif isinstance(value, int | float | str | None):
        yield f"{name} = {value!r}"
    elif isinstance(value, type) and home and _is_users(home, scope):
        yield standalone_source(value)
    elif home and not _is_users(home, scope) and vars(home).get(own := getattr(value, "__name__", "")) is value:
        yield f"from {home.__name__} import {own} as {name}"
    else:
        raise UpdnError(f"The code of {name} can't be found, so it can't be saved. Define it in the plug-in's file.")


def _bound(node: ast.stmt) -> set[str]:
    """The names that a statement defines, or whose attributes it sets."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else [])
    return {one.id for target in targets for one in ast.walk(target) if isinstance(one, ast.Name)}


def _is_users(module: ModuleType, scope: dict[str, Any]) -> bool:
    """Whether a module is the plug-in's own, of its package, or a file beside it."""
    package, folder = str(scope["__name__"]).partition(".")[0], Path(scope.get("__file__") or ".").resolve().parent
    beside = getattr(module, "__file__", None) and Path(str(module.__file__)).resolve().parent == folder
    return module.__name__.partition(".")[0] == package or bool(beside and folder.name != "site-packages")
