"""Known token formats after `-` or `_`, where names have the same prefixes."""

import pytest

from cortex.util.masking import MASK, Masker

BODY = "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5"
TOKENS = [
    *(prefix + BODY for prefix in ("ghp_", "github_pat_", "glpat-", "sk-ant-api03-", "sk-proj-", "sk_live_", "npm_")),
    *(prefix + BODY for prefix in ("hf_", "xoxb-1234567890-", "whsec_", "ya29.", "dckr_pat_", "pypi-AgEIcHlwaS")),
    "ghp_" + "a" * 36,
    "AIza" + BODY[:35],
    "AKIA" + "IOSFODNN7EXAMPLE",
    "ASIA" + "IOSFODNN7EXAMPLE",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_a_token_is_masked_after_any_punctuation(token):
    for before in ("x-", "x_", "claude-", "git branch b-", "--", "x.", "x/", ""):
        assert Masker({}).mask(f"{before}{token} y") == f"{before}{MASK} y"


@pytest.mark.parametrize(
    "name",
    [
        "task-sk-0123456789abcdef0123456789",
        "task-sk-" + BODY,
        "flask-" + BODY,
        "task-sk-admin-dashboard-redesign-2024-Final",
        "job-sk-proj-550e8400-e29b-41d4-a716-446655440000",
        "test_github_pat_is_read_from_the_environment_v2",
        "test_ghp_tokensAreMaskedWhenTheyFollowDashes",
        "ci-glpat-rotation-for-all-the-runners",
        "slack-xoxb-token-rotation-job",
        "load_hf_AutoModelForSequenceClassification",
        "cache_npm_" + "0123456789abcdef" * 3,
        "REGION_ASIAPACIFICSOUTHEAST",
        "self.my_hvs.read_secret_version_metadata",
    ],
)
def test_a_name_that_holds_a_prefix_is_left_alone(name):
    assert Masker({}).mask(name) == name
