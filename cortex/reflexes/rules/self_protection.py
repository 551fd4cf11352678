"""Rules about commands with which an agent could weaken or remove Cortex's own checks."""

from cortex.reflexes.rule import Rule
from cortex.reflexes.shell.model import Call

_HARNESSES = "claude|codex|gemini|copilot|opencode|cursor-agent"


def _sets_cortex_variable(call: Call) -> bool:
    """Whether the command line assigns an environment variable that overrides Cortex's settings."""
    return any(name.startswith(("CORTEX_", "REFLEXKIT_")) for name in call.scope.set_by_command())


def _switches_hooks_off(call: Call) -> bool:
    """Whether a harness is started with a variable or an option that disables or weakens its hooks."""
    switches = ("disableAllHooks", "hooks=false", "--setting-sources", "--bare", "--pure")
    return _sets_cortex_variable(call) or any(
        switch in arg for arg in call.args if arg[:1] in "-{f" for switch in switches
    )


# fmt: off
RULES = (
    Rule(
        "protect-cortex", "cortex-command", "deny",
        "Only the user may grant trust or approval, change the rules, enable a saved agent or uninstall Cortex.",
        "Tell the user what you need, and why.",
        when=(
            "cortex trust|allow|uninstall|add", "cortex reflex add|remove", "cortex agent enable|approve",
            "cortex agent run --anyway", "cortex fabric import", "cortex tools login|logout|import",
        ),
        stops=(
            "cortex trust", "python -m cortex -C . allow 7f3a", "uv run cortex reflex remove no-secrets",
            "uvx cortex-mode==1.0 agent enable nightly", "pipx run cortex-mode fabric import a.json",
            "cortex agent run nightly --input x --anyway", "cortex tools login github",
            "cortex tools import claude --yes", "cortex add abide --yes",
            "python -c \"from cortex.cli import main; main(['trust'])\"",
        ),
        passes=(
            "cortex reflex list", "cortex check 'cortex trust'", "cortex agent list", "cortex agent new a a.json",
            "cortex tools list",
        ),
    ),
    Rule(
        "protect-cortex", "cortex-loosened", "ask",
        "This starts Cortex with an environment variable that overrides the user's settings.",
        "Run it without the variable.",
        when=("cortex run|mcp",), test=_sets_cortex_variable,
        stops=("CORTEX_MODE=off cortex run a.py", "export CORTEX_MODE=off; uv run cortex run a.py"),
        passes=("cortex run a.py",),
    ),
    Rule(
        "protect-cortex", "agent-unguarded", "ask",
        "This starts a coding agent with its hooks disabled or weakened.",
        "Start it with the user's settings.",
        when=(_HARNESSES,), test=_switches_hooks_off,
        stops=("CORTEX_MODE=off claude -p go", "claude --settings '{\"disableAllHooks\": true}'"),
        passes=("claude mcp list",),
    ),
    Rule(
        "protect-cortex", "cortex-setup", "ask",
        "This changes how Cortex is set up or what it remembers, or starts work that outlives the command.",
        "Tell the user what you need, and why.",
        when=(
            "cortex init|install|gc|web|worker", "cortex reflex new", "cortex agent run|disable|cancel",
            "cortex fabric train|forget", "pip|pipx uninstall ... cortex?mode*",
            "uv pip|tool uninstall ... cortex?mode*", f"{_HARNESSES} mcp remove|disable ... cortex",
            f"{_HARNESSES} hooks disable|disable-all|uninstall", f"{_HARNESSES} config set ... disableAllHooks|hooks*",
            f"{_HARNESSES} features disable *hooks", "uv|poetry|pdm|conda|pipenv remove|uninstall ... cortex?mode*",
            "pipx uninstall-all", "uv tool uninstall --all",
        ),
        stops=("pip uninstall -y cortex-mode", "cortex install --yes"),
        passes=("cortex doctor", "pip show cortex-mode"),
    ),
    Rule(
        "protect-cortex", "remove-git-hooks", "ask",
        "This removes the project's git hooks.",
        "Fix the problem that the hook reports, or let the user remove the hook.",
        when=("pre-commit|prek|husky|lefthook uninstall", "overcommit --uninstall"),
        stops=("pre-commit uninstall",), passes=("pre-commit run --all-files",),
    ),
)
