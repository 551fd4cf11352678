"""Shorten a hook's imports, which are nearly all of its time.

It loads Cortex's bytecode directly, and puts stand-ins in the place of standard modules that are imported but seldom
used. That suits only a process that ends after one call. It depends on what msgspec imports, so `pyproject.toml` bounds
msgspec to one minor version, and a test checks that replies are the same without this module.
"""

import contextlib
import gc
import marshal
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

from cortex.util import log


class _Deferred(ModuleType):
    """Stands in for a module, with a few of its names. Any other name loads the real one."""

    def __init__(self, name: str, **known: object) -> None:
        super().__init__(name)
        self.__dict__.update(known)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


class _Unused:
    """For a type that msgspec can encode, and that no hook has a value of."""

    unknown = None


class _Compiled(SourceFileLoader):
    """Goes straight to the bytecode of Cortex's own modules. Bytecode that is missing or stale is left to Python."""

    code: CodeType

    @classmethod
    def find_spec(cls, name: str, directories: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (directories and name.startswith("cortex.")):
            return None
        stem = name.rpartition(".")[2]
        loader = cls(name, f"{directories[0]}/{stem}.py")
        try:
            source = os.stat(loader.path)
            with open(f"{directories[0]}/__pycache__/{stem}.{sys.implementation.cache_tag}.pyc", "rb", 0) as file:
                data = file.read()
        except OSError:
            return None
        if data[4:16] != (int(source.st_mtime) << 32 | source.st_size << 64).to_bytes(12, "little"):  # PEP 552
            return None
        loader.code = marshal.loads(data[16:])
        return ModuleSpec(name, loader, origin=loader.path)

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = self.path
        exec(self.code, vars(module))


def install() -> None:
    gc.disable()
    sys.meta_path.insert(0, _Compiled)
    with contextlib.suppress(ImportError):  # Python's own hashes spare loading OpenSSL
        builtin = import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256")
        known = {"sha256": builtin.sha256, "blake2b": import_module("_blake2").blake2b}
        sys.modules.setdefault("hashlib", _Deferred("hashlib", **known))
    with contextlib.suppress(ImportError):  # before 3.12, `datetime` defines all in Python and then takes these
        sys.modules.setdefault("datetime", _Deferred("datetime", **_public(import_module("_datetime"))))
    for name in ("json", "shlex", "shutil"):
        sys.modules.setdefault(name, _Deferred(name))
    _import_core_of_msgspec()


def _import_core_of_msgspec() -> None:
    """Import msgspec without the modules that no hook needs. If that fails, its next import is an ordinary one."""
    stand_ins = (
        _Deferred("uuid", UUID=_Unused, SafeUUID=_Unused),
        _Deferred("decimal", Decimal=_Unused),
        _Deferred("typing_extensions", **_public(import_module("typing"))),
        _Deferred("msgspec._json_schema", schema=None, schema_components=None),
        *(_Deferred(f"msgspec.{name}") for name in ("inspect", "toml", "yaml")),
    )
    for module in stand_ins:
        sys.modules.setdefault(module.__name__, module)
    # It tries out one forward reference, and a process's first `compile` takes over a millisecond.
    vars(typing := import_module("typing"))["compile"] = lambda *_: None
    with log.log_errors("msgspec could not be imported with stand-ins"):
        package = import_module("msgspec")
        for module in stand_ins[-3:]:
            setattr(package, module.__name__.partition(".")[2], module)
    del vars(typing)["compile"]
    for module in stand_ins:
        module.withdraw()


def _public(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}
