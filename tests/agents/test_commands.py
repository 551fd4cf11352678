"""A `{{value}}` in a command stays text when real bash runs it, or the command is refused at load."""

import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agents.stepping import isolated, load, problems, shell, walk  # noqa: F401
from cortex.agents import shell_template
from support import needs

# `@` stands for the value. Each command is mapped to what it prints.
CONTEXTS = {
    "printf %s @": "@",
    "printf '[%s]' @ a@b": "[@][a@b]",
    "printf %s 'a @ $b'": "a @ $b",
    'printf %s "a @ \\" b"': 'a @ " b',
    "printf %s $'a\\t\\'@\\n'": "a\t'@\n",
    'printf %s $"a@"': "a@",
    'printf %s "$@" $@ \\$@': "$@$@$@",
    'x=1; printf %s "$x@" $x@ "${x}@"': "1@1@1@",
    'printf %s "$(printf %s. "@" \'@\' @)"': "@.@.@.",
    'printf %s "$(case a in a) printf %s. "@";; esac)@"': "@.@",
    'printf %s "$(echo case; : ")")@"': "case@",
    "cat <(printf %s @)": "@",
    "(printf %s @); { printf %s @; }": "@@",
    "cat <<< @": "@\n",
    "cat <<EOF\n'@' \"@\" \\$x $((1 << 2))\nEOF": "'@' \"@\" $x 4\n",
    "cat <<'EOF'\n@\n$x `y` \\ @ \\\nEOF\nprintf %s @": "@\n$x `y` \\ @ \\\n@",
    'cat <<"E F" | cat\n$@\nE F': "$@\n",
    "cat <<\\EOF\n\\@\nEOF": "\\@\n",
    "cat <<-'EOF'\n\t@\n\tEOF": "@\n",
    "cat <<A; cat <<'B'; printf %s '@'\n@\nA\n@\nB": "@\n@\n@",
    "cat <<EOF\n$(printf %s. '@' \"@\" @)\nEOF": "@.@.@.\n",
    "printf %s \"$(cat <<'EOF'\nit's @.\nEOF\n)\"": "it's @.",
    "cat <<'EOF'\ndon't\nEOF\nprintf %s @": "don't\n@",
    "# it's @\nprintf %s a#@ # \"@": "a#@",
    'x=@; export y="@"; printf %s "$x" "$y"': "@@",
    'a=(@ "@"); printf "[%s]" "${a[0]}" "${a[1]}"': "[@][@]",
    'for x in @; do printf %s "$x"; done': "@",
    'f() { printf %s "$1"; }; f @': "@",
    "[[ @ == @ ]] && [ @ = @ ] && case @ in @) echo same;; esac": "same\n",
    "bash -c 'printf %s \"$1\"' _ @": "@",
    "printf %s $((1 + 2))@ `echo a`@ ${none:-'b'}@": "3@a@b@",
    'x=@; n=1; printf %s `echo $((n + 1)) ${x+a}` "`echo \\"b c\\"`$x"': "2ab c@",
    'if true; then x=@; else x=1; fi; x="$x."; y=$x; x="$y."; printf %s "$x"': "@..",
    'a=(printf %s); true && a+=(@); ${a[0]} ${a[1]} "${a[2]}"': "@",
    'f() { run=$1; shift; "$run" %s "$1"; }; f printf @': "@",
    ': "${$}(@)" "$$ (@)" "$$@"; printf %s "\\$$(echo a)@"': "$a@",
    "printf %s {a,@}.": "a.@.",
    "cat <<\"it's\"\n@\nit's\nprintf %s '@'": "@\n@",
    "printf %s a\r#@": "a\r#@",
    "printf %s \\\\@ $[1 + 1]@": "\\@2@",
}
PIECES = [
    *"'\"`\\$\n\t\r ;&|<>(){}[]*?!#~%=-\x01\x7fé😀",
    *("$(touch ran)", "`touch ran`", "; touch ran;", "a[$(touch ran)]", "\nEOF\ntouch ran\n", "\nEND_OF_TEXT\n"),
    *("{{input}}", "$HOME", "\\x41", "'\\''", "-v", "@"),
]
values = st.lists(st.sampled_from(PIECES) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=3)).map(
    "".join
)


def in_bash(command, value, directory):
    with shell_template.filled(command.replace("@", "{{input}}"), {"input": value}) as filled:
        done = subprocess.run(
            ["bash", "-c", filled.source], cwd=directory, capture_output=True, stdin=subprocess.DEVNULL
        )
    assert not (directory / "ran").exists()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.mark.parametrize("command", CONTEXTS)
@settings(max_examples=12)
@given(value=values)
def test_a_value_stays_text(command, scratch, value):
    assert in_bash(command, value, scratch) == CONTEXTS[command].replace("@", value)


# The kernel gives no program an argument of this size.
@pytest.mark.parametrize("command", [command for command in CONTEXTS if "bash -c" not in command])
def test_a_large_value_stays_text(command, scratch):
    value = "".join(PIECES) * 1500
    assert len(value) > 200_000
    assert in_bash(command, value, scratch) == CONTEXTS[command].replace("@", value)


WRAPS = ["'{}'", '"{}"', "$'{}'", "$(echo {})", "`echo {}`", "${{x:-{}}}", "$(({}))", "\\{}", "{} {}", "#{}\n", "$({})"]
WRAPS += [
    "$(cat <<E\n{}\nE\n)",
    "$(cat <<'F'\n{}\nF\n)",
    "$(eval echo {})",
    "$(sh -c {})",
    "$(case a in a) echo {};; esac)",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WRAPS), max_size=4))
def test_any_nesting_is_refused_or_treats_all_values_alike(scratch, wraps):
    command = "@"
    for wrap in wraps:
        command = wrap.format(command, command)
    try:
        plain = in_bash(f"echo {command}", "PLAIN", scratch)
    except shell_template.UnsafeCommand:
        assume(False)
    value = "'\"`:>ran`$(:>ran);a[$(:>ran)]\\)"
    assert in_bash(f"echo {command}", value, scratch) == plain.replace("PLAIN", value)


@pytest.mark.parametrize(
    "command",
    [
        *("echo $((@ + 1))", "((@))", "echo $[@]", "let x=@", "[[ @ -gt 1 ]]", '[[ 1 -eq "@" ]]', "[[ -v @ ]]"),
        *("n=@; echo $((n + 1))", "n=@; [[ $n -lt 3 ]]", "declare -i n; n=@", "read n <<< @; ((n))", "a[@]=1"),
        *("n=$(echo @ | tr a b); echo $((n))", "n=@; echo ${a[n]}", "n=@; echo ${!n}", "echo ${x:@}", "echo ${x:-@}"),
        *("for ((i = 0; i < @; i++)); do :; done", "f() { echo $(($1)); }; f @", "set -- @; echo $(($1))"),
        *("bash -c 'echo @'", 'sh -ec "echo @"', "env A=1 timeout 5 bash -c @", "eval echo @", "trap @ EXIT"),
        *(
            "echo @ | sh",
            "echo @ | tr a b | bash",
            "bash <<EOF\necho @\nEOF",
            "bash <<'EOF'\necho @\nEOF",
            "bash <<< @",
        ),
        *('x=@; eval "$x"', 'x=@; bash -c "echo $x"', "echo @ > a.sh; . ./a.sh", "source <(echo @)", "ssh host ls @"),
        *('bash -c "$(echo @ | rev)"', "echo @ | xargs -I{} sh -c 'echo {}'", "find . -exec sh -c 'echo @' \\;"),
        *("python3 -c 'print(\"@\")'", "python3 - <<EOF\n@\nEOF", "uv run python -c @", "node -e @", "perl -ne @"),
        *(
            "awk '/@/'",
            "sed s/a/@/",
            "gh api x -q .@",
            "printf @",
            "printf -v @ x",
            "read @",
            "export @=1",
            "[ @ @ ]",
            "echo >&@",
        ),
        *(
            "@",
            "sudo @",
            "x=@; $x",
            "echo `echo @`",
            "bash -c 'echo $(($1))' _ @",
            "N=@ bash -c '((N))'",
            "bash -c 'eval $1' _ @",
            "echo \\@",
            "a[i=@]=1",
            "a[${x:=@}]=1",
            "a=([@]=1)",
            "echo $((echo @) )",
            "time\t[[ a && @ -eq 1 ]]",
            "cat <<@\nx\n@",
        ),
    ],
)
def test_a_place_that_would_run_a_value_is_refused_at_load(command):
    found = problems(shell(command.replace("@", "{{input}}")))
    assert "{{input}} at line" in found["steps[0].run"]


@pytest.mark.parametrize(
    "command",
    [
        *(
            "python3 -c 'import sys; print(sys.argv)' @",
            "python3 tool.py -c @",
            "echo @ | python3 tool.py",
            "bash run.sh @",
        ),
        *(
            "echo @ | python3 -m json.tool",
            "awk -v x=@ '{print x}'",
            "echo @ | sed s/a/b/",
            "git commit -m @",
            "expr @ + 1",
        ),
        *(
            "[ @ -gt 1 ]",
            "[ -n @ ]",
            "jq --arg x @ .",
            "curl -d @ http://localhost/",
            "echo @ | xargs echo",
            "cd @ && make",
        ),
        *("x=@; i=$((i + 1))", "read -r a b <<< @", "echo @ | node -e 'x'", "python3 -m pytest -k @", "env X=@ make"),
        *(
            "[ @ ]",
            "[ -n @ -a -d @ ]",
            "python3 - @ <<'E'\nprint(1)\nE",
            "echo [@] x=1",
            "docker ps --format '{{.ID}}' @",
        ),
    ],
)
def test_ordinary_uses_load(command):
    assert load(shell(command.replace("@", "{{input}}"))).steps[0].type == "shell"


# Each command is mapped to a part of its refusal. Bash evaluates the value in one group, and runs it in the other.
EVALUATED = dict.fromkeys(
    [
        *("n=@; echo `echo $((n))`", 'n=@; echo "`[[ $n -eq 1 ]]`"', "n=@; echo `echo \\`echo \\${a[n]}\\``"),
        *("n=@; cat <<E\n`((n))`\nE", "f() { echo `echo $[$1]`; }; f @", "n=@ bash -c 'echo `echo $((n))`'"),
        *("n=@; echo ${x:-`((n))`}", 'n=@; echo "`echo \\"\'\\" $((n)) \\"\'\\"`"'),
        *("x=@; false && x=1; n=$x; ((n))", "x=@; n=x; ((n))", "n=@ bash -c '((n)); cat <<E'"),
    ],
    "as arithmetic",
)
RUN = dict.fromkeys(
    [
        'if false; then x=1; else x=@; fi; bash -c "$x"',
        'if true; then x=@; :; else x=1; fi; eval "$x"',
        'case a in a) x=@; :;; b) x=1; :;; esac; eval "$x"',
        *('true && x=@ || x=1; eval "$x"', 'x=@; false && unset x; y=$x; true || y=1; eval "$y"'),
        *('x=@; while false; do x=1; done; eval "$x"', 'for x in @ 1; do break; done; eval "$x"'),
        'until [ "$z" ]; do eval "$x"; z=$x; x=$y; y=@; done',
        *('f() { x=@; return; x=1; }; f; eval "$x"', 'f() { local x=1; }; x=@; f; eval "$x"'),
        *('f() { eval "$1"; [ "$2" ] || f @ 1; }; f :', 'f() { eval "$1"; }; false && f() { :; }; f @'),
        *('set -- @; false && set -- 1; eval "$1"', 'f() { false && shift; eval "$1"; }; f @ :'),
        'f() { while [ "$1" ]; do eval "$1"; shift; done; }; f : : @',
        'if true; then a=(eval @); :; else a=(echo @); :; fi; "${a[0]}" "${a[1]}"',
        *('x=@; y=${x//q/r}; eval "$y"', 'x=@; false && y=1; eval "${y:-$x}"'),
        *("echo @ > a; false && echo : > a; . ./a", 'y=@; : "${x:=$y}"; false && x=1; eval "$x"'),
        *('IFS=: read -r x y <<< @; eval "$x"', 'printf -v x %s @; eval "$x"', 'x=$(cut -f1 <<< @); eval "$x"'),
        'x=@; echo "`bash -c \\"echo $x\\"`"',
    ],
    "would read it as code",
)
REFUSALS = EVALUATED | RUN


@pytest.mark.parametrize("command", REFUSALS)
def test_a_value_that_bash_would_run_on_some_path_is_refused(command, tmp_path):
    value = "'a[$(touch ran)]'" if command in EVALUATED else "'$(touch ran)'"
    subprocess.run(["bash", "-c", command.replace("@", value)], cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert (tmp_path / "ran").exists()
    assert REFUSALS[command] in problems(shell(command.replace("@", "{{input}}")))["steps[0].run"]


@pytest.mark.parametrize(
    "command", ['echo "$$(cat <<-G\n@\nG\n)"', 'echo "$\\\n(cat <<-G\n@\nG\n)"', 'echo "$${x:-"@"}"', 'echo "$$[@]"']
)
def test_a_dollar_that_bash_reads_in_two_ways_is_refused(command):
    assert "is ambiguous" in problems(shell(command.replace("@", "{{input}}")))["steps[0].run"]


def test_bash_runs_a_quoted_value_after_two_dollars_but_not_after_the_suggested_form(tmp_path):
    assert in_bash('echo "${$}(cat <<-G\n@\nG\n)"', "$(touch ran)", tmp_path).endswith("G\n$(touch ran)\nG\n)\n")
    subprocess.run(["bash", "-c", 'echo "$$(cat <<-G\n"$\'\\x24(touch ran)\'"\nG\n)"'], cwd=tmp_path)
    assert (tmp_path / "ran").exists()


def test_the_refusal_names_line_and_column():
    found = problems(shell("echo {{now}}\necho $(( {{input}} ))"))
    assert found["steps[0].run"].startswith("{{input}} at line 2, column 10 would not stay text")


@pytest.mark.parametrize("size", [10, 99_000, 3_000_000])
def test_any_size_through_the_gate(root, size):
    value = ("it's $(touch ran) " + "text " * 10 + "\n") * (size // 70 + 1)
    result = walk(load(shell("printf %s {{input}} > out"), cwd=root), value)
    assert (result.error, (root / "out").read_text() == value, (root / "ran").exists()) == ("", True, False)


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("cat {{input}}", ".env"),
        ('cat ".{{input}}"', "env"),
        ("xargs cat <<'EOF'\n{{input}}\nEOF", ".env"),
        ("sqlite3 app.db <<EOF\n{{input}}\nEOF", "SELECT 1;\n" * 30_000 + "DROP TABLE users;"),
    ],
    ids=range(4),
)
def test_the_rules_judge_the_command_with_its_values(root, command, value):
    (root / ".env").write_text("A=hidden\n")
    result = walk(load(shell(command), cwd=root), value)
    assert (result.ok, len(result.refusals), result.value["stdout"]) == (False, 1, "")


def test_a_value_that_only_looks_dangerous_passes(root):
    assert walk(load(shell("echo {{input}}"), cwd=root), "x; cat .env").output == "x; cat .env\n"


def test_a_missing_value_or_a_nul_runs_nothing(root):
    agent = load(shell("touch made{{input.name}}"), cwd=root)
    assert "{{input.name}} has no value" in walk(agent, "{}").error
    assert "holds a NUL" in walk(agent, '{"name": "a\\u0000"}').error
    assert not list(root.iterdir())
    assert walk(load(shell("cat", stdin="{{input}}"), cwd=root), "a\0b").output == "a\0b"


@pytest.mark.parametrize(
    "command",
    [
        *('jq -n "\\"@\\""', "jq .@ a.json", "cat a | jq -r '.[\"@\"]'", "jq --arg a b --indent 1 -c @", "jq -f @"),
        *("jq -n -- '-1 + @'", 'f=@; jq "$f"', 'jq "$(echo @ | rev)"', "env gojq @", "yq -o json e .@ a.yml"),
    ],
)
def test_a_value_in_jqs_filter_is_refused(command):
    assert "pass it by `--arg`" in problems(shell(command.replace("@", "{{input}}")))["steps[0].run"]


@pytest.mark.parametrize(
    "command",
    [
        *("jq -nj --arg x @ '$x'", "jq -nj '$x' --arg x \"@\"", "printf %s @ | jq -Rj ."),
        *("jq -nj '$ARGS.positional[0]' --args @", 'jq -nj --arg x @ "$(echo x$ | rev)"'),
    ],
)
@needs("jq")
def test_a_value_reaches_jq_as_data(command, scratch):
    assert in_bash(command, '"+env.HOME+"', scratch) == '"+env.HOME+"'


def test_stdout_keeps_its_newline_unless_it_is_dropped(root):
    second = shell('echo "[{{one.stdout}}][$(printf %s {{one.stdout}})]"', "two")
    assert walk(load(shell("echo x"), second, cwd=root)).output == "[x\n][x]\n"
