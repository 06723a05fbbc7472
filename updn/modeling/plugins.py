"""Run a user's own files, and keep them whole beside a saved model.

A config names a plug-in's class, and never holds or runs its code. The files run in `save_class`, where the user has
named them, or in `run_saved_plugins`, which needs `trust_remote_code`.
"""

import ast
import builtins
import hashlib
import sys
import tokenize
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from transformers import PreTrainedConfig
from transformers.utils import cached_file

from updn.errors import UpdnError

MODULE_PREFIX = "updn_plugin_"


class Code(NamedTuple):
    """A file, and the neighbours that it imports."""

    id: str
    files: dict[str, str]  # The text of each, by name. The main file comes first.
    package: str
    folder: Path

    def run(self) -> ModuleType:
        """The main file's module. Its neighbours are its own, whatever other modules have their names."""
        modules: dict[str, ModuleType] = {}

        def run_file(stem: str) -> ModuleType:
            if stem not in modules:
                name = MODULE_PREFIX + self.id + (f"_{stem}" if modules else "")
                path = self.folder / f"{stem}.py"
                module = modules[stem] = sys.modules[name] = ModuleType(name)
                own_builtins = vars(builtins) | {"__import__": import_neighbour}
                vars(module).update(
                    __file__=str(path), __package__=self.package, __builtins__=own_builtins, __plugin__=self
                )
                exec(compile(self.files[path.name], path, "exec"), vars(module))
            return modules[stem]

        def import_neighbour(
            name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
        ) -> Any:
            module = _full_name(name, level, self.package)
            parent, _, stem = module.rpartition(".")
            if parent == self.package and f"{stem}.py" in self.files and (fromlist or not parent):
                return run_file(stem)
            if module == self.package and fromlist and all(f"{one}.py" in self.files for one in fromlist):
                return SimpleNamespace(**{one: run_file(one) for one in fromlist})
            return builtins.__import__(name, globals, locals, fromlist, level)

        main = sys.modules.get(MODULE_PREFIX + self.id)
        if main and main.__plugin__ == self:
            return main
        try:
            return run_file(next(iter(self.files)).removesuffix(".py"))
        except BaseException:
            del sys.modules[MODULE_PREFIX + self.id]
            raise

    def save_class(self, name: str) -> dict[str, Any]:
        """How a config names a class of the main file."""
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
        if script == self.folder / next(iter(self.files)):
            raise _needs_file(name)
        self.run()
        return {"name": name, "id": self.id, "package": self.package, "files": list(self.files)}


def _needs_file(name: str) -> UpdnError:
    return UpdnError(
        f"{name} is saved with the model, so it can't be defined in the running script, a notebook or a function. "
        "Move it to the top level of a file of its own, and import it from there."
    )


def _full_name(module: str, level: int, package: str) -> str:
    return f"{package}.{module}".strip(".") if level == 1 else module


def read_files(path: Path, package: str, is_neighbour: Callable[[str], bool], files: dict[str, str]) -> dict[str, str]:
    """Add a file to `files`, and those beside it that it imports. `is_neighbour` gets each import's full name."""
    with tokenize.open(path) as stream:
        files[path.name] = stream.read()
    names: list[str] = []
    for node in ast.walk(ast.parse(files[path.name], path)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = _full_name(node.module or "", node.level, package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    for name in filter(is_neighbour, names):
        other = path.with_name(f"{name.rpartition('.')[2]}.py")
        if other.is_file() and other.name not in files:
            read_files(other, package, is_neighbour, files)
    return files


def read_code(path: Path, package: str = "") -> Code:
    files = read_files(path, package, lambda name: name.rpartition(".")[0] == package, {})
    return Code(hashlib.sha256(repr(files).encode()).hexdigest()[:16], files, package, path.parent.resolve())


def class_code(cls: type) -> Code:
    """The file that defines a class, as it is now."""
    module: Any = sys.modules.get(cls.__module__)
    if cls.__module__ == "__main__" or not hasattr(module, "__file__") or not hasattr(module, cls.__qualname__):
        raise _needs_file(cls.__name__)
    return read_code(Path(module.__file__), module.__package__ or "")


def _module(plugin: dict[str, Any]) -> ModuleType:
    if MODULE_PREFIX + plugin["id"] not in sys.modules:
        raise UpdnError(
            f"{plugin['name']} is a plug-in. Load its model with from_pretrained and trust_remote_code=True."
        )
    return sys.modules[MODULE_PREFIX + plugin["id"]]


def plugin_class(plugin: dict[str, Any]) -> Any:
    """The class that a config names."""
    return getattr(_module(plugin), plugin["name"])


def saved_plugins(fields: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The plug-ins that a config's fields name, by the folder that holds each one's files."""
    plugins = {"plugins/model": fields.get("plugin"), "plugins/scorer": fields.get("scorer")}
    return {folder: plugin for folder, plugin in plugins.items() if plugin and "files" in plugin}


def write_plugins(fields: Mapping[str, Any], target: Path) -> None:
    for folder, plugin in saved_plugins(fields).items():
        (target / folder).mkdir(parents=True, exist_ok=True)
        for name, text in _module(plugin).__plugin__.files.items():
            (target / folder / name).write_text(text, "utf-8")


def require_trust(source: object, trusted: bool | None) -> None:
    if not trusted:
        raise UpdnError(
            f"{source} comes with a plug-in, which is code. Read it in plugins/ or plugin_*.py, and pass "
            "--trust-remote-code (trust_remote_code=True in Python) to run it."
        )


def run_saved_plugins(source: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Run a saved model's plug-ins, and return its config's fields. `options` are those of `from_pretrained`."""
    fields = PreTrainedConfig.get_config_dict(source, **hub_options(options))[0]
    for folder, plugin in saved_plugins(fields).items():
        require_trust(source, options.get("trust_remote_code"))
        paths = [Path(cached_file(source, f"{folder}/{name}", **hub_options(options))) for name in plugin["files"]]
        files = {path.name: path.read_text("utf-8") for path in paths}
        Code(plugin["id"], files, plugin["package"], paths[0].parent).run()
    return fields


def hub_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those options of `from_pretrained` that tell where a model's files are."""
    return {
        name: options[name]
        for name in ("cache_dir", "local_files_only", "token", "revision", "subfolder")
        if name in options
    }
