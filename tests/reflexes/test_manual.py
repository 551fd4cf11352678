"""The manual agrees with the code. Run this file to write the rule table into docs/REFLEXES.md."""

import re
from pathlib import Path

from cortex.policy.engine import PolicyEngine
from cortex.reflexes import catalogue
from cortex.types import Operation

DOCS = Path(__file__).parents[2] / "docs"
PAGE = DOCS / "REFLEXES.md"
GENERATED = re.compile(r"(?<=<!-- generated: begin -->\n).*(?=<!-- generated: end -->)", re.DOTALL)
WEIGHTS = {"firm": "", "minor": ", unless bold", "fussy": ", if cautious"}


def rule_table():
    lines = []
    for reflex in catalogue.reflexes():
        when = "On when that file exists." if reflex.name == "abide" else "Opt-in."
        lines += ["", f"### {reflex.name}", "", f"{reflex.summary} {when}" if reflex.opt_in else reflex.summary]
        if reflex.rules:
            lines += ["", "| Rule | Verdict | Example | Reason | Safer way |", "|---|---|---|---|---|"]
        for rule in reflex.rules:
            example = next((f"`{text}`" for text in rule.stops if {"\n", "`"}.isdisjoint(text)), "")
            cells = (f"`{rule.id}`", rule.action + WEIGHTS[rule.weight], example, rule.reason, rule.safer)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n\n"


def test_the_rule_table_is_current():
    written = GENERATED.search(PAGE.read_text(encoding="utf-8"))[0]
    assert written == rule_table(), "run: python tests/reflexes/test_manual.py"


def test_the_example_works(root):
    page, name, command, action = "PROJECT_REFLEXES.md", ".reflex/use-pnpm.py", "npm install", "deny"
    source = re.search(rf"```\w+\n(# {name}\n.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[1]
    (root / ".reflex").mkdir()
    (root / name).write_text(source)
    with PolicyEngine(str(root)) as engine:
        actions = [engine.judge(Operation("shell", command=text)).action for text in (command, "ls")]
        assert (actions, engine.notices()) == ([action, "pass"], [])


if __name__ == "__main__":
    PAGE.write_text(GENERATED.sub(lambda _: rule_table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")


def test_the_examples_of_guesses_get_their_verdicts(check):
    section = PAGE.read_text().partition("### Programs that no rule names")[2].partition("\n## ")[0]
    rows = [line.split(" | ")[1:] for line in section.splitlines() if line.startswith("| ") and "`" in line]
    assert len(rows) > 5
    for row in rows:
        for cell, action in zip(row, ("ask", "pass"), strict=True):
            assert {check(command).action for command in cell.split("`")[1::2]} == {action}, cell
