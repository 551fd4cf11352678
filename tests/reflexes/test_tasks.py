"""A task is judged by the commands in the project's package.json, Makefile or justfile. Only verdicts are asked for."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.types import Operation

RESET = "git reset --hard"


@pytest.fixture
def write(root):
    def write(path, content):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        (root / path).write_bytes(text.encode() if isinstance(text, str) else text)

    return write


@pytest.fixture
def runs(policy):
    """The commands that the analysis finds in the tasks."""

    def runs(command):
        calls = policy.script(Operation("shell", command=command)).calls
        return [" ".join((call.name, *call.args)) for call in calls if call.scope.task]

    return runs


def test_a_script_with_its_arguments_gets_the_verdict_of_that_command(write, check):
    write("package.json", {"scripts": {"schema": "drizzle-kit push", "send": "git push"}})
    verdict = check("npm run schema -- --force")
    assert (verdict.action, verdict.rules) == ("ask", check("drizzle-kit push --force").rules)
    assert "reset-database" in verdict.rules
    assert check("npm run send -- --force").action == "deny"
    assert check("npm run send -- --force").matched == "git push --force (run by `npm run send -- --force`)"
    assert check("npm run send").action == check("npm run send -- --force --dry-run").action == "pass"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm run go", "before, go, after"),
        ("npm run-script go a --silent -- --b 'c d'", "before, go a --b c d, after"),
        ("npm run go --ignore-scripts", "go"),
        ("npm run go --dry-run", "before, go, after"),
        ("pnpm go --b", "before, go --b, after"),
        ("pnpm run --silent go -- --b", "before, go --b, after"),
        ("yarn go a", "before, go a, after"),
        ("bun run go", "before, go, after"),
        ("node --run go -- a", "go a"),
        ("npm t", "test"),
        ("bun test", ""),
        ("npm ci", "installed, prepared"),
        ("yarn", "installed, prepared"),
        ("npm install left-pad", ""),
        ("npm install --ignore-scripts", ""),
        ("npm run", ""),
        ("npm go", ""),
        ("npm run missing", ""),
        ("npm run go --help", ""),
        ("cd src && npm test", "test"),
        ("npm run indirect", "npm run db:a, a"),
        ("npm run loop", "npm run loop"),
        ("npx run-s 'db:*'", "a"),
        ("concurrently npm:db:a", "a"),
        ("npm --prefix apps/api test", "api"),
        ("npm test -w @shop/api", "api"),
        ("npm test --workspace=apps/web", "web"),
        ("npm test --workspaces", "api, web"),
        ("pnpm --filter api test", "api"),
        ("pnpm -r test", "api, web"),
        ("pnpm --filter web... test", "api, web"),
        ("pnpm --filter ...api test", "api, web"),
        ("pnpm --filter '!@shop/api' test", "web"),
        ("pnpm run '/^db.*b$/'", "b"),
        ("cd apps/api && pnpm -w test", "test"),
        ("yarn workspace web test", "web"),
        ("yarn workspaces foreach -A run test", "api, web"),
        ("npx turbo run test --filter=web", "web"),
        ("docker run -v $PWD:/w -w /w node npm test", "test"),
        ("docker run node npm test", ""),
        ("""echo '{"scripts": {"test": "new"}}' > package.json; npm test""", "new"),
    ],
)
def test_package_scripts(write, runs, command, expected):
    scripts = {"prego": "before", "go": "go", "postgo": "after", "test": "test", "loop": "npm run loop", "db:a": "a"}
    scripts |= {"db:a:b": "b", "postinstall": "installed", "prepare": "prepared", "indirect": "$npm_execpath run db:a"}
    write("package.json", {"scripts": scripts, "workspaces": ["apps/*"]})
    write("apps/api/package.json", {"name": "@shop/api", "scripts": {"test": "api"}})
    write("apps/web/package.json", {"name": "web", "scripts": {"test": "web"}, "dependencies": {"@shop/api": "*"}})
    found = runs(command)
    assert ", ".join(sorted(found) if expected == "api, web" else found) == expected


def test_a_word_that_is_no_script_is_a_program(write, check):
    write("package.json", {"scripts": {"acmectl": "echo"}})
    assert check("pnpm queuectl purge --all").action == "ask"
    assert check("pnpm acmectl purge --all").action == "pass"


MAKEFILE = """\
include config.mk
-include missing.d
NAME ?= shop
FLAGS = --for \\
  $(NAME)  # a comment
FILES := $(addprefix out/,$(patsubst %.c,%.o,a.c b.c))
export STAGE = live
define twice
echo one $(1)
@echo two $(1)
endef
ifeq ($(NAME),shop)
KIND = usual
else ifdef NAME
KIND = named
else
KIND = none
endif

.PHONY: all docs
all: first second ; echo all $^
first:
\t@-echo $@ $(FLAGS)

# between the lines of a recipe
\t+echo $${HOME:+home} \\
\t  continued
second third: first
\techo $@ $(KIND)
own: NAME = mine
own: first
files:
\techo $(FILES) $(FILES:.o=.d) $(foreach n,1 2,x$(n)) $(if $(UNSET),yes,no) $(FROM_CONFIG)
macro:
\t$(call twice,arg)
exported:
\techo $$STAGE $(shell echo computed)
nested:
\t$(MAKE) -C sub inner
show-%:
\techo $*
docs:
\techo docs
built: source
\techo rebuilt
"""


@pytest.mark.parametrize(
    "arguments",
    [
        *("", "third", "-j 4 second NAME=other", "own", "files", "macro", "exported", "nested", "show-x", "docs"),
        *("built", "-B built", "-C sub inner", "-f sub/Makefile", "first first"),
    ],
)
def test_the_recipes_found_are_those_that_make_runs(write, runs, root, arguments):
    write("Makefile", MAKEFILE)
    write("config.mk", "FROM_CONFIG = configured\n")
    write("sub/Makefile", "inner:\n\techo inner\n")
    for name in ("docs/index.md", "source", "built"):
        write(name, "")
    environment = {"PATH": os.environ["PATH"], "HOME": str(root)}
    command = f"make -s {arguments}"
    real = subprocess.run(command, shell=True, cwd=root, env=environment, capture_output=True, text=True, check=True)
    found = [line[5:] for line in runs(command) if line.startswith("echo ") and line != "echo computed"]
    assert found == real.stdout.splitlines()


def test_make_runs_only_its_shell_functions_in_a_dry_run(write, check, root):
    write("Makefile", f"tidy:\n\t{RESET}\n")
    assert [check(f"make {flag} tidy").action for flag in ("", "-n", "--dry-run")] == ["ask", "pass", "pass"]
    write("Makefile", f"X := $(shell touch marker; {RESET})\nall:\n")
    assert check("make -n").action == "ask"
    assert not (root / "marker").exists()


@pytest.mark.parametrize(
    ("recipe", "action"),
    [
        ("rm -rf $(OBJECTS) $(shell ls-outputs) build", "pass"),
        ("mkdir -p $(OUT)/bin", "pass"),
        ("rm -rf $(OUT)/*", "deny"),
        ("rm -rf $(HOME)/data", "deny"),
        (". ./.env && export $$(grep -v '^#' .env | xargs) && serve", "pass"),
        ("cat .env", "deny"),
        ("echo 'unclosed", "pass"),
        (f"echo 'unclosed\n\t{RESET}", "ask"),
        ("cd /\n\trm -rf etc", "pass"),
        (f"true\nifeq ($(shell uname),Darwin)\n\t{RESET}\nendif", "ask"),
        (f"true\nifdef FORCE\n\t{RESET}\nendif", "pass"),
        ("npm run wipe", "ask"),
    ],
)
def test_recipes(write, check, recipe, action):
    write("Makefile", f"go:\n\t{recipe}\n")
    write("package.json", {"scripts": {"wipe": "acmectl volumes destroy v1"}})
    assert check("make go").action == action


JUSTFILE = """\
set positional-arguments
import 'more.just'
mod db
alias b := build
name := "shop"
out := "dist" / name + ".tgz"  # a comment
export STAGE := env("STAGE", "dev")

# The first recipe is the default.
all: build (greet "all") && last

[group('work')]
@build:
    -echo {{out}} $STAGE

    echo {{{{braces}}
greet who='you: there' *rest:
  echo {{ who }} {{rest}}
args *all:
  echo "$@"
script:
  #!/usr/bin/env bash
  if true; then
    echo script
  fi
[windows]
last:
  echo windows
"""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("just", ["dist/shop.tgz dev", "{{braces}}", "all", "last"]),
        ("just name=x b", ["dist/x.tgz dev", "{{braces}}"]),
        ("STAGE=qa just --set name y build last", ["dist/y.tgz qa", "{{braces}}", "last"]),
        ("cd src && just greet", ["you: there"]),
        ("just greet me --flag x", ["me --flag x"]),
        ("just args -a b", ["-a b"]),
        ("just script", ["script"]),
        ("just db reset", ["reset"]),
        ("just db::reset", ["reset"]),
        ("just -f more.just", ["last"]),
        *((f"just {words}", []) for words in ("--list", "--dry-run build", "--show build", "missing")),
    ],
)
def test_justfiles(write, runs, command, expected):
    write("justfile", JUSTFILE)
    write("more.just", "last:\n\techo last\n")
    write("db/mod.just", "reset:\n\techo reset\n")
    assert [line[5:] for line in runs(command) if line.startswith("echo ")] == expected


FILES = {
    "npm run go": ("package.json", f'{{\n  "description": "café",\n  "scripts": {{"go": "{RESET}"}}\n}}\n'),
    "make go": ("Makefile", f"go:\n\techo café\n\t{RESET}\n"),
    "just go": ("Justfile", f"go:\n  echo café\n  {RESET}"),
}


@pytest.mark.parametrize("command", FILES)
def test_a_file_is_read_however_it_was_saved(write, check, command):
    name, text = FILES[command]
    for saved in (text.replace("\n", "\r\n").encode(), *map(text.encode, ("utf-8-sig", "utf-16", "cp1252"))):
        write(name, saved)
        assert "reset-hard" in check(command).rules, saved


@pytest.mark.parametrize("command", FILES)
def test_a_file_that_cannot_be_used_gets_no_question(write, check, root, command):
    name = FILES[command][0]
    for content in (b"\0\1\2", b"[1]", b'{"scripts": {"go": 1}, "workspaces": 2}', b"A = $(A) $(A\ngo: go\n\t$(A)"):
        write(name, content)
        assert check(command).action == "pass"
    (root / name).unlink()
    os.mkfifo(root / name)
    assert check(command).action == "pass"


def test_variables_that_multiply_end_the_reading_of_the_task_alone(write, check):
    doubling = "".join(f"V{n + 1} = $(V{n}) $(V{n})\n" for n in range(60))
    write("Makefile", f"V0 = x\n{doubling}go:\n\techo $(V60)\n")
    assert check("make go").action == "pass"
    assert "reset-hard" in check(f"make go; {RESET}").rules


def test_settings_and_tasks(write, check, policy_with):
    write("Makefile", "go:\n\tgrep -rn x .\n\techo x > ../out\n\tterraform apply\nplan:\n\tterraform plan > plan.txt\n")
    assert check("make go").action == "deny"
    assert check("make go", policy_with(allow=["make go"], enable=["prefer-rg"])).action == "pass"
    assert check("make plan", policy_with(scope=["src/**"])).action == "pass"
    assert check("make plan", policy_with(allow=["make *"], deny=["terraform *"])).action == "deny"


def test_a_secret_file_is_not_quoted(write, check):
    write(".env", "TARGET=hunter2\n")
    write("Makefile", "include .env\ngo:\n\tacmectl destroy $(TARGET)\n")
    verdict = check("make go")
    assert (verdict.action, "hunter2" in verdict.matched) == ("ask", False)


@pytest.mark.parametrize(("name", "text", "command"), [("Makefile", MAKEFILE, "make"), ("justfile", JUSTFILE, "just")])
def test_a_mutated_file_never_crashes_the_analysis(write, check, name, text, command):
    @given(st.randoms(use_true_random=True))
    def run(random):
        mutated = list(text)
        for _ in range(8):
            at = random.randrange(len(mutated))
            mutated[at : at + random.randint(0, 6)] = random.choices("$(){}:=%,\\\n\t '\"`#[", k=random.randint(0, 2))
        write(name, "".join(mutated))
        assert "fault" not in check(f"{command}; {command} files macro own greet script").rules

    run()
