"""Runs the examples that each built-in rule carries: those in `stops` must fire it, and those in `passes` must pass."""

import pytest

from cortex.reflexes import catalogue

RULES = catalogue.rules()
NO_EXAMPLES = ("destructive-tool", "delete-unsaved")  # what fires these is not in a command's text


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.id not in NO_EXAMPLES], ids=lambda rule: rule.id)
def test_examples(rule, policy_with, check):
    policy = policy_with(enable=[rule.id], scope=["src/**"] if rule.reflex == "scope-check" else [])
    assert rule.stops and rule.passes
    for command in rule.stops:
        verdict = check(command, policy)
        assert (rule.id in verdict.rules, verdict.action) == (True, rule.action), (command, verdict)
    for command in rule.passes:
        assert check(command, policy).action == "pass", (command, check(command, policy))


def test_every_rule_has_its_own_id_and_a_listed_group():
    assert len({rule.id for rule in RULES}) == len(RULES)
    assert sum(len(reflex.rules) for reflex in catalogue.reflexes()) == len(RULES)


def test_opt_in_groups_are_marked():
    opt_in = {reflex.name for reflex in catalogue.reflexes() if reflex.opt_in}
    assert opt_in == {"prefer-rg", "conventional-commits", "scope-check", "abide"}
