"""A check that passes on other code teaches nothing, and fixes and set-up hold only the commands that matter."""

import pytest

from cortex.fabric import project_fabric
from cortex.fabric.saved_programs import SavedPrograms
from cortex.feedback.command_text import effects, is_named_like_set_up
from fabric_support import Conversation, learned, ran, told, train
from support import make_files, run_git

TESTS = "python3 -B -m unittest"
FAIL = ran(TESTS, 1, "AssertionError: 1 != 0\n\nRan 2 tests in 0.001s\n\nFAILED (failures=1)")
PASS = ran(TESTS, 0, "Ran 2 tests in 0.001s\n\nOK")
GENERATE = ran("sh gen.sh")
MOVES = """
    git stash
    git -C . stash push -u
    git switch main
    git checkout HEAD~1
    git checkout -b old origin/main
    git restore a.py
    git revert HEAD
    git reset --keep HEAD~
    git pull
    gh pr checkout 1
    bash -c 'git stash'
"""
EDITS = """
    rm test_b.py
    rm "test b.py"
    rm -rf tests
    rm -r tests/cache
    rm -rf build test_b.py
    rm tests/build/test_lock.py
    rm /tmp/project/test_b.py
    rm $FILE
    cd tests && rm -r out
    git rm -q test_b.py
    git mv test_b.py b.txt
    mv test_b.py /tmp/
    sed -i 's/assertEqual/assertNotEqual/' test_a.py
    sed -i s/bad/good/ conf
    perl -pi -e 's/a/b/' test_a.py
    echo pass > test_a.py
    > test_a.py
    echo 'addopts = --ignore b' | tee -a pytest.ini
    cp /dev/null test_a.py
    truncate -s 0 test_a.py
    find . -name 'test_b*' -delete
    ls test_b* | xargs rm
    python -c "import os; os.remove('test_b.py')"
    python -c "open('test_b.py', 'w')"
    patch -p1 < skip.diff
    npx jest -u
"""
FIXES = """
    rm app.lock
    rm -f "data/server.pid"
    rm package-lock.json
    rm -rf .cache build/ web/dist node_modules
    rm -rf tests/__pycache__ /tmp/app-state
    rm build/schema.py
    cd build && rm -f app
    find . -name '*.pyc' -delete
    find . -name __pycache__ | xargs rm -r
    cp settings.example.py settings.py
    python gen.py > schema.py
    ruff format .
    git submodule update --init
    git lfs pull
    git fetch origin main
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def fixes_and_set_up(root):
    return [response for kind in "EP" for response, _, _ in learned(root, kind)]


@pytest.mark.parametrize(("commands", "effect"), [(MOVES, "move"), (EDITS, "edit")], ids=["moves", "edits"])
def test_a_pass_on_other_code_teaches_nothing(root, commands, effect):
    assert [command for command in lines(commands) if effect not in effects(command)] == []
    train(root, *([FAIL, ran("touch x"), ran(command), PASS] for command in lines(commands)))
    assert fixes_and_set_up(root) == []


@pytest.mark.parametrize("change", ["git stash", "rm test_b.py"])
def test_nor_when_one_command_changes_the_code_and_runs_the_check(root, change):
    train(root, *([FAIL, ran("touch x"), ran(f"{change}{joint}{TESTS}", 0, PASS.output)] for joint in (" && ", "; ")))
    train(root, [FAIL, ran(f"{change}; false", 1), ran("touch x"), PASS])
    assert fixes_and_set_up(root) == []


def test_a_fix_after_an_edit_counts_only_for_the_later_error(root):
    train(root, [FAIL, ran(f"sed -i /x/d test_a.py && {TESTS}", 1, "KeyError: 'HOST'"), GENERATE, PASS])
    assert learned(root, "E") == [([GENERATE.command], 1, 0)]


def test_removing_leftovers_and_fetching_are_still_fixes(root):
    train(root, *([FAIL, ran(command), PASS] for command in lines(FIXES)))
    assert sorted(response for response, _, _ in learned(root, "E")) == sorted([one] for one in lines(FIXES))


def test_a_real_baseline_run_teaches_nothing(repo):
    make_files(repo, {"run_tests.sh": "true"})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "Start")
    make_files(repo, {"run_tests.sh": "echo 'Error: broken'; exit 1"})
    check = "sh('sh run_tests.sh').ok"
    assert told(repo, check, "sh('git stash').ok", check).endswith("True")
    assert fixes_and_set_up(repo) == []


def test_what_was_stored_before_is_passed_over(root):
    train(root, [FAIL, GENERATE, PASS])
    with project_fabric(root) as fabric:
        for known in [*fabric.reflexes("E"), *fabric.reflexes("P")]:
            for command in ("git stash", "rm test_b.py") * 3:
                fabric.observe(known.type, known.features, [command])
        SavedPrograms(fabric, str(root)).save("auto-123456", "sh('rm test_b.py')", "rm test_b.py")
    text = Conversation(root, "a").ran(TESTS, FAIL.output, 1) + told(root, "1")
    assert text.count("sh gen.sh") == 3 and "stash" not in text and "test_b" not in text


def test_gits_bookkeeping_is_no_part_of_a_fix(root):
    chores = ["git checkout -b tmpwork", "git add -A && git commit -m 'Set up'", "git tag v1", "git branch old"]
    train(root, [FAIL, *map(ran, chores), GENERATE, PASS], [FAIL, ran("git commit -m x && touch x"), PASS])
    assert fixes_and_set_up(root) == [[GENERATE.command]] * 2


def test_set_up_is_known_by_what_runs_and_not_by_its_files(root):
    named = (
        "npm ci|sudo apt-get -y install jq|uv sync|.venv/bin/pip install -e .|python -m venv .venv|./configure|"
        "bash scripts/dev-setup.sh|uv run tools/gen_proto.py|docker compose -f db.yml up -d|npm run db:migrate|"
        "python manage.py migrate|git submodule update|source .venv/bin/activate"
    )
    others = (
        "mkdir -p src/sync|mkdir sync|touch src/sync/__init__.py|cp README INSTALL.md|chmod +x setup.sh|"
        "python src/sync/main.py|.venv/bin/python app.py|python show.py install.txt|cd setup && ./run|"
        "./run > install.log|echo generate > notes.txt|node repro-sync.js|git commit -m install"
    )
    assert [command for command in named.split("|") if not is_named_like_set_up(command)] == []
    assert [command for command in others.split("|") if is_named_like_set_up(command)] == []
    train(root, [ran("git switch work"), ran("npm ci"), *map(ran, others.split("|")), PASS])
    assert learned(root, "P") == [(["npm ci"], 1, 0)]
