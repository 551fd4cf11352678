"""Reading patches and placing their hunks."""

import random
import re
import textwrap

import pytest

from cortex.effects.hunks import Patcher
from cortex.effects.patch_parser import parse
from support import make_files, run_git

TEXT = "def a():\n    x = 1\n\n    return x\n\n\ndef b():\n    x = 1\n\n    return x\n"
SECOND = TEXT[:30] + TEXT[30:].replace("x = 1", "x = 2")
HEAD = "--- a/f.py\n+++ b/f.py\n"
BODY = " def b():\n-    x = 1\n+    x = 2\n \n     return x\n"
CHANGE = "-    x = 1\n+    x = 2\n"


def applied(text, part):
    return Patcher(text, text, "f.py", lambda: None).apply(part.hunks, is_ordered=part.style == "begin").text


def patched(text, patch):
    (part,) = parse(patch)
    return applied(text, part)


def begin(body):
    return f"*** Begin Patch\n*** Update File: f.py\n{body}*** End Patch\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "patch",
    [
        *(f"{HEAD}{header}{BODY}" for header in ["@@ -7,4 +7,4 @@\n", "@@ -1,9 +80 @@\n", "@@\n", "@@ ... @@\n", ""]),
        *(
            f"{HEAD}{header}\n{CHANGE}"
            for header in ["@@ def b", "@@ def b(): @@", "@@ ... @@ def b():", "@@ -8 +8 @@"]
        ),
        f"{HEAD}@@ -9 +9 @@\n{CHANGE}",
        f"Here it is:\n\n```diff\n{HEAD}@@\n{BODY}```\n\n- one\n+ two\n",
        f"{HEAD}@@\n{BODY}\nThis changes:\n- the value\n",
        f"{HEAD}@@\n def b():\n{CHANGE}That is all.\n",
        f"{HEAD}@@\n{BODY}-- \n2.39.0\n",
        "\n" + textwrap.indent(f"{HEAD}@@\n{BODY}", "        ") + "    ",
        textwrap.indent(f"{HEAD}@@\n{BODY}", "    ").lstrip(),
        f"{HEAD}@@\n{BODY}".replace("\n \n", "\n\n") + "\n\n",
        f"{HEAD}@@\n{BODY}".replace("\n", "\r\n"),
        f"{HEAD}@@\n{BODY}".replace("    ", "\t"),
        f"{HEAD}@@\ndef b():\n{CHANGE}\n    return x",
        begin(f"@@\n{BODY}"),
        begin(BODY),
        begin(f"@@ def b():\n{CHANGE}"),
        begin("@@ def b():\n-x = 1\n+x = 2\n"),
        begin(f"@@\n def b():\n@@\n{CHANGE}"),
        begin(f"@@\n{CHANGE} \n     return x\n*** End of File\n"),
    ],
)
def test_the_ways_in_which_a_hunk_is_written(patch, end):
    assert patched(TEXT.replace("\n", end), patch) == SECOND.replace("\n", end)


NO_END = "\\ No newline at end of file\n"


@pytest.mark.parametrize(
    ("text", "hunks", "after"),
    [
        ("a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A\n", "A\nb\nC\n"),
        ("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", "A\nb\nC\n"),
        ("a\nb\nc\n", "@@\n-a\n+A\n...\n-c\n+C\n", "A\nb\nC\n"),
        ("a\nb\na\n", "@@\n-a\n+A\n@@\n-a\n+A\n", "A\nb\nA\n"),
        ("-- a\nb\n", "@@\n--- a\n+++ c\n b\n", "++ c\nb\n"),
        ("-- a\nb\n", "@@ -1 +1 @@\n--- a\n+++ d\n@@ -2 +2 @@\n-b\n+c\n", "++ d\nc\n"),
        ("a\nb", "@@\n-b\n+c\n", "a\nc"),
        ("a\r\nb", "@@\n b\n+c\n", "a\r\nb\r\nc"),
        ("a\nb", f"@@\n-b\n{NO_END}+b\n", "a\nb\n"),
        ("b\nb\n", f"@@\n-b\n+c\n{NO_END}", "b\nc"),
        ("a\nb\n", "@@ -1,0 +2 @@\n+c\n", "a\nc\nb\n"),
        ("a\n", "@@ -0,0 +1 @@\n+c\n", "c\na\n"),
        ("", "@@\n+c\n", "c\n"),
        ("a\r\nb\r\n", "@@ -1,2 +1,2 @@\n-a\r\n-b\r\n+a\n+b\n", "a\nb\n"),
        ("a\xa0b = 1 \nc\n", "@@\n-a b = 1\n+a b = 2\n c\n", "a\xa0b = 2\nc\n"),
        ("a\n", "@@\n-\ufeffa\n+\ufeffb\n", "b\n"),
        ("a\x0cb\n```\nc\n", "@@\n a\x0cb\n ```\n-c\n+d\n", "a\x0cb\n```\nd\n"),
    ],
)
def test_what_hunks_do(text, hunks, after):
    assert patched(text, HEAD + hunks) == after


def test_an_anchor_picks_among_hundreds_of_tolerant_matches():
    text = "".join(f"def f{number}():\n    x = 1\n" for number in range(300))
    assert patched(text, begin("@@ def f2\n-x = 1\n+y = 1\n")) == text.replace("f2():\n    x", "f2():\n    y")


def test_the_begin_format_uses_order_anchors_and_the_end():
    assert patched("x\na\nx\n", begin("@@\n-a\n+b\n@@\n-x\n+y\n")) == "x\nb\ny\n"
    assert patched("a\n", begin("@@\n+b\n")) == "a\nb\n"
    text = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n"
    assert patched(text, begin("@@ class B\n@@ def f\n-    x\n+    y\n")) == text[:-2] + "y\n"


@pytest.mark.parametrize(
    ("text", "patch", "message"),
    [
        (TEXT, f"{HEAD}@@\n{CHANGE}", "Hunk 1 of f.py (-x = 1) matches at lines 2, 8."),
        (TEXT, f"{HEAD}@@ -5 +5 @@\n{CHANGE}", "matches at lines 2, 8."),
        (TEXT, f"{HEAD}@@ -90 +90 @@\n{CHANGE}", "matches at lines 2, 8."),
        (TEXT, begin(CHANGE), "matches at lines 2, 8."),
        (TEXT, f"{HEAD}@@\n{BODY}@@ -1 +1 @@\n-def c():\n+def d():\n", "Hunk 2 of f.py (@@ -1 +1 @@) does not match"),
        (TEXT, f"{HEAD}@@\n def b():\n-    x = 3\n+    x = 4\n", "8 |     x = 1"),
        (TEXT, f"{HEAD}@@\n def b():\n-x = 1\n+x = 2\n", "nested differently"),
        (TEXT, f"{HEAD}@@\n 7\tdef b():\n-8\t    x = 1\n+8\t    x = 2\n", "line numbers"),
        (TEXT, f"{HEAD}@@\n{BODY}@@\n{BODY}", "same lines as hunk 1"),
        (TEXT, f"{HEAD}@@\n+y\n", "does not show where"),
        (TEXT, f"{HEAD}@@ -90,0 +91 @@\n+y\n", "does not show where"),
        (SECOND, f"{HEAD}@@\n{BODY}", "already applied, at line 7"),
        (SECOND, begin(f"@@ def b():\n{CHANGE}"), "already applied, at line 8"),
        ("a\nb\n", f"{HEAD}@@\n a\n+b\n", "already applied"),
        (TEXT, f'{HEAD}@@\n def b():\n+    print("a\nb")\n', "raw string"),
        (TEXT, f'{HEAD}@@\n def b():\n+    print("a\n\nSee the docs")\n', "raw string"),
        ("a\nx\nb\nx\n", f"{HEAD}@@ -3 +3 @@\n-a\n+A\n@@ -4 +4 @@\n-x\n+y\n", "matches at lines 2, 4."),
        (TEXT, "Nothing to see", "no hunk"),
        (TEXT, HEAD, "no hunk"),
        (TEXT, f"@@\n{BODY}", "does not name its file"),
        (TEXT, "diff --git a/f b/f\nindex 1..2 100644\nBinary files a/f and b/f differ\n", "binary patch"),
        (TEXT, "diff --git a/f b/f\nnew file mode 120000\n", "symbolic link"),
        pytest.param("a\n" * 50_000, HEAD + "@@\n" + "-a\n" * 5000, "too often", id="repetitive"),
    ],
)
def test_refusals_name_the_hunk_and_the_cause(text, patch, message):
    with pytest.raises(ValueError) as caught:
        patched(text, patch)
    assert message in str(caught.value)


def random_pair(chance):
    common = ["", "}", "    pass", "-- note", "++ note", "@@ x", "\tend ", "def f():", "```", "...", "é"]
    variety, end = chance.choice([0.1, 0.5, 0.9]), chance.choice(["\n", "\n", "\r\n"])

    def lines(most):
        return [
            f"v{chance.randrange(999)}" if chance.random() < variety else chance.choice(common)
            for _ in range(chance.randint(0, most))
        ]

    old = ["first", *lines(60)]
    new = old.copy()
    for _ in range(chance.randint(1, 4)):
        at = chance.randint(0, len(new))
        new[at : at + chance.randint(0, 3)] = lines(3)
    return tuple(end.join(side) + end * (chance.random() < 0.8) for side in (old, new))


def test_a_diff_from_git_gives_its_target_or_is_refused(repo):
    chance = random.Random(7)
    pairs = {f"f{number}": random_pair(chance) for number in range(300)}
    make_files(repo, {name: old for name, (old, _) in pairs.items()})
    run_git(repo, "add", ".")
    make_files(repo, {name: new for name, (_, new) in pairs.items()})

    def scrambled(header):
        return "@@ -{},{} +{},{} @@".format(*(chance.randrange(200) for _ in range(4)))

    for context, header, least in [(3, None, 0.98), (0, None, 0.9), (3, scrambled, 0.9), (1, "@@ ... @@", 0.7)]:
        run_git(repo, "diff", f"-U{context}", "--output=.git/diff")
        diff = (repo / ".git/diff").read_bytes().decode()
        parts = parse(re.sub(r"(?m)^@@ -.*? @@", header, diff) if header else diff)
        done = 0
        for part in parts:
            old, new = pairs[part.new[2:]]
            try:
                result = applied(old, part)
            except ValueError:
                continue
            assert result == new, (context, header, part)
            done += 1
        assert done >= least * len(parts) > 150
