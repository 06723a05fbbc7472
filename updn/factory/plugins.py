"""Find a user's own class, know its code by a hash, and point at its line when it fails."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import xxhash

from updn.errors import UpdnError, brief, unknown

if TYPE_CHECKING:
    from updn.modeling.plugins import Code

Spec = str | type  # A built-in name, `FILE.py:CLASS`, `module:Class` or the class itself.


@dataclass(frozen=True)
class Plugin:
    cls: type[Any]
    name: str  # `FILE.py:CLASS` or `module:Class`, with no folder.
    files: dict[str, str]  # What its hash covers, by file name.
    code: "Code | None" = None  # What a model saves of it. A class of a script or a notebook has none.

    @property
    def hash(self) -> str:
        return xxhash.xxh3_64_hexdigest("\0".join([self.cls.__name__, *self.files.values()]).encode())


def is_plugin(spec: Spec | None) -> bool:
    return isinstance(spec, type) or ":" in str(spec)


def plugin_name(spec: Spec) -> str:
    """A short name to show: a built-in one as it is, and of a plug-in its class's."""
    return spec.__name__ if isinstance(spec, type) else spec.rpartition(":")[2]


def load_plugins(variant: Spec | None, objective: Spec | None) -> dict[str, Plugin]:
    """Those of the two that are plug-ins, by role."""
    specs = {"variant": variant, "objective": objective}
    return {role: load_plugin(spec) for role, spec in specs.items() if spec and is_plugin(spec)}


def plugin_hashes(variant: Spec | None, objective: Spec | None) -> dict[str, str]:
    return {role: plugin.hash for role, plugin in load_plugins(variant, objective).items()}


def load_plugin(spec: Spec) -> Plugin:
    from updn.modeling.plugins import class_code, read_code, read_files  # Naming a plug-in needs no PyTorch.

    name = plugin_name(spec)
    if isinstance(spec, type):
        try:
            code = class_code(spec)
        except UpdnError:  # The rest of the script may change freely.
            outline = [_outline(vars(cls), set()) for cls in spec.__mro__ if cls.__module__ == spec.__module__]
            return Plugin(spec, f"plugin.py:{name}", {"plugin.txt": repr(outline)})
        return Plugin(spec, f"{next(iter(code.files))}:{name}", code.files, code)
    source = spec.rpartition(":")[0]
    with blaming_plugins():
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve()
            if not path.is_file():
                raise UpdnError(f"{source}: no such file.")
            code = read_code(path)
            sys.path.insert(0, str(path.parent))  # For packages beside it.
            try:
                module = code.run()
            finally:
                sys.path.remove(str(path.parent))
        else:
            try:
                module = import_module(source)
                path = Path(inspect.getfile(module))
            except (ModuleNotFoundError, TypeError, ValueError) as error:
                raise UpdnError(
                    f"Could not import {source!r} ({brief(error)}). For a file, write FILE.py:CLASS."
                ) from error
            code = read_code(path, module.__package__ or "")
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        own = [key for key, cls in classes.items() if cls.__module__ == module.__name__]
        raise unknown(f"class of {source}", name, own)
    # Runs record the hash, so it keeps covering each file beside this one that has the name of anything imported.
    return Plugin(classes[name], f"{Path(source).name}:{name}", read_files(path, "", bool, {}), code)


def _outline(members: Mapping[str, object], seen: set[object]) -> list[object]:
    """The constants and the compiled functions among `members`, each followed by the globals that it reads."""
    found: list[object] = []
    for name, value in members.items():
        if inspect.isfunction(value) and value not in seen:
            seen.add(value)
            code = value.__code__
            used = {key: value.__globals__[key] for key in code.co_names if key in value.__globals__}
            found += [name, code.co_code, code.co_names, [one for one in code.co_consts if not inspect.iscode(one)]]
            found += _outline(used, seen) if value.__module__ == "__main__" else []
        elif isinstance(value, int | float | str | tuple) and not name.startswith("__"):
            found += [name, value]
    return found


def accepts(cls: type, method: str, *arguments: str) -> bool:
    try:
        return bool(inspect.signature(getattr(cls, method)).bind("self", *arguments))
    except TypeError:
        return False


def class_error(cls: type, message: str) -> UpdnError:
    """For a fault of a plug-in's class as a whole."""
    try:
        place = f"{inspect.getfile(cls)}, line {inspect.getsourcelines(cls)[1]}: "
    except (OSError, TypeError):  # A notebook's class has no file.
        place = ""
    return UpdnError(f"{place}{cls.__name__} {message}")


def _is_plugins(frame: FrameType) -> bool:
    """Whether a frame runs a plug-in's file, or a method of an objective that was defined elsewhere."""
    is_objective = hasattr(type(frame.f_locals.get("self")), "starting_bias")
    is_library = frame.f_globals.get("__name__", "").startswith(("updn.", "torch."))
    return "__plugin__" in frame.f_globals or (is_objective and not is_library)


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """Turn an error that passed through a plug-in into a message with the plug-in's own file and line."""
    try:
        yield
    except UpdnError:
        raise
    except SyntaxError as error:
        raise UpdnError(f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}.") from error
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{frame.f_code.co_filename}, line {line}" for frame, line in frames if _is_plugins(frame)]
        if not places:
            raise
        raise UpdnError(f"{places[-1]}: {type(error).__name__}: {brief(error)}.") from error
