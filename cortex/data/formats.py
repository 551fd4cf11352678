"""Which format a data file has, by its name."""

import os

_NAMES = {
    "JSON": (
        ".json .jsonc .ipynb .geojson .topojson .webmanifest .har .map .avsc .sarif .tfstate .code-workspace"
        " .code-snippets .babelrc .swcrc .jshintrc .bowerrc .watchmanconfig .arcconfig"
        " pipfile.lock composer.lock flake.lock deno.lock bun.lock package.resolved"
    ),
    "JSON Lines": ".jsonl .ndjson .jsonlines",
    "YAML": (
        ".yaml .yml .cff .clang-format .clang-tidy .clangd .yamllint .condarc .gemrc"
        " pubspec.lock podfile.lock chart.lock pixi.lock"
    ),
    "JSON or YAML": ".eslintrc .prettierrc .stylelintrc .releaserc .lintstagedrc .commitlintrc .nycrc .markdownlintrc",
    "TOML": ".toml pipfile cargo.lock poetry.lock uv.lock pdm.lock gopkg.lock",
    "CSV": ".csv",
    "TSV": ".tsv .tab",
}
_FORMATS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_COPIES = (".example", ".sample", ".dist", ".default", ".template", ".bak", ".orig")


def format_of(path: str) -> str | None:
    """One of the keys of the table above, or None. `config.yml.example` counts as `config.yml`."""
    name = os.path.basename(path).lower()
    stem, extension = os.path.splitext(name)
    return format_of(stem) if extension in _COPIES else _FORMATS.get(name) or _FORMATS.get(extension)
