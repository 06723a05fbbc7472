"""Save a class's code beside a model, as the flat files that `trust_remote_code` can import."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

# Shipped modules import each other by full name in the package, and as flat siblings once saved.
_IMPORT = re.compile(r"^([ ]*from )((?:updn)?\.[\w.]+)( import )", re.MULTILINE)


def _flat(module: str) -> str:
    """ "modeling_gat" for updn.modeling.encoders.gat, and for the saved copy of it."""
    return module.removeprefix("updn.").replace(".", "_") if module.startswith("updn.") else module.split(".")[-1]


def shipped_name(cls: type) -> str:
    """How `auto_map` refers to a class."""
    return f"{_flat(cls.__module__)}.{cls.__name__}"


def with_imports(modules: Iterable[str], read: Callable[[str], str]) -> dict[str, str]:
    """The flattened code of `modules` and of all shipped modules that they import, by file name."""
    files: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if (name := f"{_flat(module)}.py") not in files:
            code = read(module)
            files[name] = _IMPORT.sub(lambda found: f"{found[1]}.{_flat(found[2])}{found[3]}", code)
            waiting += [found[2] for found in _IMPORT.finditer(code)]
    return files


def export_code(cls: type, folder: str | os.PathLike[str]) -> None:
    def read(module: str) -> str:
        name = cls.__module__.rpartition(".")[0] + module if module.startswith(".") else module
        return Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")

    for name, code in with_imports([cls.__module__], read).items():
        Path(folder, name).write_text(code, encoding="utf-8")
