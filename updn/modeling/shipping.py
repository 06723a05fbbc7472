"""Save a class's code beside a model, as the flat files that `trust_remote_code` can import."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from pathlib import Path

# Shipped modules import each other by full name in the package, and as flat siblings once saved.
IMPORT = re.compile(r"^([ ]*)from ((?:updn)?\.[\w.]+) (import .*)", re.MULTILINE)


def flat(module: str) -> str:
    """ "modeling_head" for updn.modeling.head, and for the saved copy of it."""
    return module.removeprefix("updn.").replace(".", "_") if module.startswith("updn.") else module.split(".")[-1]


def shipped_name(cls: type) -> str:
    """How `auto_map` refers to a class."""
    return f"{flat(cls.__module__)}.{cls.__name__}"


def with_imports(
    modules: Iterable[str], read: Callable[[str], str], parts: Collection[str] | None = None
) -> dict[str, str]:
    """The flattened code of `modules` and their imports, by file name. Of those inside functions, only `parts` go."""
    files: dict[str, str] = {}
    waiting = list(modules)

    def flatten(found: re.Match[str]) -> str:
        if found[1] and parts is not None and flat(found[2]) not in parts:
            return f'{found[1]}raise ImportError("This model was saved without {flat(found[2])}.")'
        waiting.append(found[2])
        return f"{found[1]}from .{flat(found[2])} {found[3]}"

    while waiting:
        if (name := f"{flat(module := waiting.pop())}.py") not in files:
            files[name] = IMPORT.sub(flatten, read(module))
    return files


def export_code(cls: type, folder: str | os.PathLike[str], parts: Iterable[str]) -> None:
    def read(name: str) -> str:
        module = import_module(name, cls.__module__.rpartition(".")[0])
        return getattr(module, "__source__", None) or Path(str(module.__file__)).read_text(encoding="utf-8")

    for name, code in with_imports([cls.__module__], read, set(map(flat, parts))).items():
        Path(folder, name).write_text(code, encoding="utf-8")


def code_files(folder: Path) -> list[str]:
    """The names of the code that is saved with the model in a folder. There are none if it holds no model."""
    try:
        modules = [
            name.partition(".")[0] for name in json.loads((folder / "config.json").read_bytes())["auto_map"].values()
        ]
        return list(with_imports(modules, lambda module: (folder / f"{module.lstrip('.')}.py").read_text("utf-8")))
    except (OSError, ValueError, KeyError):
        return []
