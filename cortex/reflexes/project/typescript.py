"""Make Node run TypeScript rules, and rules that import agentreflex's helpers.

The TypeScript compiler is the one that dukpy ships. It takes Node about 0.4 s to load, and a hook starts each rule
anew, so the converted modules are kept in one file in the project's data directory. A rule cannot write there.
"""

import hashlib
import json
import os
from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from urllib.parse import quote, urlencode

import msgspec

from cortex.config.paths import project_directory
from cortex.config.trust.files import Files
from cortex.reflexes.project.pipes import BrokenReflexError, Pipes
from cortex.reflexes.project.scripts import TYPESCRIPT_ENDINGS
from cortex.sandbox.child import Child
from cortex.util import log
from cortex.util.files import write_atomic
from cortex_prompts import render

_HERE = os.path.dirname(__file__)
_CONVERSION_SECONDS = 15


class _Module(msgspec.Struct, omit_defaults=True):
    source: str = ""
    format: str = ""
    error: str = ""


class _Cache(msgspec.Struct):
    tools: str  # the Node and the compiler that made it
    modules: dict[str, _Module]  # by the SHA-256 of the TypeScript
    format: int = 1


class Loader:
    """Prepares `node_loader.mjs` for one version of a project's rules."""

    def __init__(self, root: str, files: Files, start: Callable[[list[str], list[int]], Child]) -> None:
        """`start` runs a command line, confined, with three descriptors as its standard streams."""
        self._root, self._start = root, start
        self._sources = {
            name: file.content
            for name, file in files.items()
            if name.endswith(TYPESCRIPT_ENDINGS) and not name.rpartition(".")[0].endswith(".d")
        }
        self._modules: dict[str, _Module] | None = None

    def options(self, node: str, names: list[str]) -> list[str]:
        """Node's options for a rule that is made of these files. Raises ValueError if one cannot be converted."""
        for name in filter(self._sources.__contains__, names):
            if self._modules is None:
                self._modules = self._converted(node)
            if error := self._modules[_digest(self._sources[name])].error:
                raise ValueError(render("project.not_converted", name=name, why=error))
        query = urlencode({"compiler": self._compiler, "cache": self._cache_file})
        return ["--import", f"file://{quote(os.fsencode(_HERE))}/node_loader.mjs?{query}"]

    @cached_property
    def _compiler(self) -> str:
        if not (package := find_spec("dukpy")) or not package.origin:
            raise ValueError(render("project.no_compiler"))
        return os.path.join(os.path.dirname(package.origin), "jsmodules", "typescriptServices.js")

    @cached_property
    def _cache_file(self) -> str:
        return os.path.join(project_directory(self._root), "typescript.json")

    def _converted(self, node: str) -> dict[str, _Module]:
        tools = repr([(os.path.realpath(path), os.path.getmtime(path)) for path in (node, self._compiler)])
        texts = {_digest(source): source.decode("utf-8", "replace") for source in self._sources.values()}
        try:
            with open(self._cache_file, "rb") as file:
                cache = msgspec.json.decode(file.read(), type=_Cache)
            if (cache.format, cache.tools) == (1, tools) and texts.keys() <= cache.modules.keys():
                return cache.modules
        except (OSError, msgspec.DecodeError):
            log.debug("there is no usable cache of converted TypeScript")
        try:
            modules = self._convert(node, texts)
        except (BrokenReflexError, msgspec.DecodeError) as error:
            return dict.fromkeys(texts, _Module(error=str(error)))
        with log.log_errors("converted TypeScript is not cached", OSError):  # the loader then converts it again
            write_atomic(self._cache_file, msgspec.json.encode(_Cache(tools, modules)))
        return modules

    def _convert(self, node: str, texts: dict[str, str]) -> dict[str, _Module]:
        pipes = Pipes(partial(self._start, [node, os.path.join(_HERE, "node_convert.mjs"), self._compiler]))
        try:
            output, failure = pipes.finish(json.dumps(texts).encode(), _CONVERSION_SECONDS)
        finally:
            pipes.stop()
        if failure:
            raise BrokenReflexError(failure)
        return msgspec.json.decode(output, type=dict[str, _Module])


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()
