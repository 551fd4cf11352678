"""Tell the programs that work on local files and processes from those that may be the client of some service.

The rules that guess from a command's words apply only to the second kind, so `grep delete` and `uv remove` pass. There
are far fewer local tools than services, which is why it is the local ones that are listed.
"""

import re

from cortex.reflexes.shell.model import CMDLET, is_known

_SHELL = (
    ": . [ [[ alias bg break builtin cd command compgen continue declare dirs disown echo eval exec exit export false "
    "fg getopts hash help history jobs kill let local mapfile popd printf pushd pwd read readarray readonly return set "
    "shift shopt source test times trap true type typeset ulimit umask unalias unset wait bash sh zsh dash ksh ash "
    "fish pwsh powershell cmd env xargs parallel time timeout watch sudo su"
)
_FILES = (
    "ls ll la exa eza lsd tree cat tac nl head tail less more bat wc cut tr paste comm cmp diff delta difft colordiff "
    "sdiff sort uniq column fold fmt rev tee sed awk jq yq xq gojq fx xsv qsv mlr csvcut grep egrep fgrep zgrep rg ag "
    "ack ugrep ast-grep sg semgrep sd fzf find fd locate mdfind stat file du df basename dirname realpath readlink "
    "rm rmdir unlink shred rimraf trash cp mv ln mkdir mktemp touch truncate install chmod chown chgrp dd rsync scp "
    "rename patch apply_patch tar zip unzip 7z gzip gunzip zcat bzip2 xz zstd ar od xxd hexdump strings base64 iconv "
    "md5sum sha1sum sha256sum shasum cloc tokei scc ctags vi vim nvim nano emacs code subl open xdg-open pbcopy xclip "
    "convert magick mogrify ffmpeg exiftool pandoc qpdf pdftk sox dot xattr stow chezmoi xmlstarlet dasel envsubst"
)
_MACHINE = (
    "man info tldr apropos whatis which whereis whoami id uname hostname date sleep seq yes expr bc ps top pgrep pkill "
    "killall lsof ss netstat ping dig nslookup host tmux screen zellij tput stty clear reset say notify-send logger "
    "systemctl journalctl service launchctl pm2 supervisorctl ip defaults gsettings ssh ssh-add ssh-keygen openssl "
    "adb xcrun emulator gdb lldb perf strace nm objdump readelf strip ldd direnv zoxide watchman ccache sccache"
)
_VERSION_CONTROL = "git hg sl svn jj gt tig pre-commit prek husky lefthook commitlint cz changeset"
_PACKAGES = (
    "apt apt-get apt-cache dpkg dnf yum zypper pacman yay apk rpm snap flatpak brew port nix nix-env nix-store choco "
    "scoop winget npm npx pnpm yarn bun deno corepack bower nvm fnm n volta pip pipx uv uvx poetry pdm pipenv hatch "
    "rye pixi conda mamba micromamba pyenv virtualenv gem bundle bundler rbenv rvm cargo rustup go goenv composer pecl "
    "dotnet nuget mvn gradle sbt mill ant lein sdk jenv cabal stack ghcup opam dune pod carthage flutter dart "
    "conan vcpkg spack luarocks cpan cpanm tlmgr nimble zig asdf mise proto tfenv tenv devbox krew rebar3 julia shards "
    "juliaup fvm gleam elm rv goup sdkmanager"
)
_DEVELOPMENT = (
    "python node ruby perl php lua Rscript java tsx ts-node make just task rake rails cmake ctest ninja meson bazel "
    "bazelisk buck2 pants xcodebuild cc gcc g++ clang clang++ javac rustc tsc swc babel esbuild vite webpack rollup "
    "parcel next nuxt nuxi astro gatsby ng expo turbo nx lerna rush gulp grunt pytest py.test unittest tox nox "
    "coverage jest vitest mocha ava karma playwright cypress rspec phpunit pest behave cucumber bats ruff black isort "
    "flake8 pylint mypy pyright ty autoflake autopep8 pycln vulture eslint prettier biome oxlint knip stylelint "
    "rubocop shellcheck golangci-lint sqlfluff sqruff codespell vale hugo jekyll mkdocs sphinx-build latexmk jupyter "
    "ipython nbstripout purgecss protoc docker docker-compose buildah curl wget http https xh nc ncat "
    "claude codex gemini copilot opencode cursor-agent aider llm ollama cortex"
)
_LOCAL = frozenset(f"{_SHELL} {_FILES} {_MACHINE} {_VERSION_CONTROL} {_PACKAGES} {_DEVELOPMENT} {CMDLET}".split())
# The database clients whose arguments the rules know in full, so that nothing has to be guessed.
DATABASE_CLIENTS = frozenset(
    ("psql", "pgcli", "mysql", "mariadb", "mycli", "sqlite3", "duckdb", "sqlcmd", "mongo", "mongosh", "redis-cli")
)


def may_be_client(name: str) -> bool:
    """Whether a program, named as by `program_name`, is not known to be a local tool."""
    return name not in _LOCAL and is_known(name) and not re.search(r"(?:fmt|lint|linter|format|formatter)$", name)
