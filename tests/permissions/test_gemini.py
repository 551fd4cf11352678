"""Gemini CLI's policy files, settings and ignore files, as verdicts. Nothing here is run."""

import json
import os
import shlex

import pytest

from cortex.permissions import gemini, service
from cortex.permissions.model import NONE, Harness
from cortex.permissions.sources import Sources
from cortex.types import Operation
from cortex_sdk.git import PLAIN_WORDS
from support import harness_verdict, make_files

USER, PROJECT = "home/.gemini/settings.json", "project/.gemini/settings.json"
SYSTEM, DEFAULTS = "system/settings.json", "system/system-defaults.json"
POLICY, EXTENSION = "home/.gemini/policies/a.toml", "home/.gemini/extensions/x"
SHELL = "run_shell_command"


def rule(decision="deny", priority=100, toolName=SHELL, **fields):
    fields = {"toolName": toolName, "decision": decision, "priority": priority, **fields}
    return "[[rule]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in fields.items() if value is not None
    )


class Setup:
    def __init__(self, top):
        self.top, self.project = top, top / "project"
        self.project.mkdir()

    def __call__(self, files, *arguments, **environ):
        make_files(self.top, {name: json.dumps(one) if isinstance(one, dict) else one for name, one in files.items()})
        environ = {"HOME": str(self.top / "home"), "PATH": os.environ["PATH"], **environ}
        self.harness = Harness("gemini", str(self.project), environ, arguments)
        return self

    @property
    def permissions(self):
        return service.read(self.harness, Sources())

    def verdict(self, text):
        return harness_verdict(self.harness, self._operation(text))

    def check(self, deny="", passes="", ask=""):
        """Each argument is a list of operations with `; ` between them."""
        lists = {"deny": deny, "pass": passes, "ask": ask}
        wanted = {text: action for action, texts in lists.items() for text in texts.split("; ") if text}
        assert {text: self.verdict(text).action for text in wanted} == wanted

    def _operation(self, text):
        kind, *words = text.split()
        paths = (os.path.normpath(self.project / words[0]),) if words else ()
        match kind:
            case "fetch":
                return Operation("shell", command=f"curl {words[0]}", address=words[0])
            case "tool":
                return Operation("tool", tool=words[0], arguments=json.loads(words[1]) if words[1:] else {})
            case "read" | "delete":
                return Operation(kind, paths)
            case "write" | "edit":
                return Operation("write", paths, content=text.encode(), replaced=b"old" if kind == "edit" else None)
            case "glob" | "grep":
                return Operation("search", paths, arguments={"tool": kind})
        return Operation("shell", command=text, cwd=str(self.project))


@pytest.fixture
def setup(tmp_path, monkeypatch):
    monkeypatch.setattr(gemini, "SYSTEM_DIRECTORY", str(tmp_path / "system"))
    return Setup(tmp_path)


# A policy file, what it refuses, and what it lets through.
POLICIES = [
    (
        rule(commandPrefix=["curl", "git push"]),
        "curl; curl -s x; ls && curl x; echo $(curl x); bash -c 'curl x'; env curl x; /usr/bin/curl x; git -C . push",
        "curlie x; echo curl; git pushed; git status; read curl",
    ),
    (rule(commandRegex="git (commit|push)|npm"), "git commit -m a; npm i; cd a && npm i", "echo npm; git log"),
    (rule(commandRegex=r"echo .*\| *sh"), "echo ls | sh", "echo ls; ls | sh"),
    (rule(commandRegex=r"[[:upper:]]\pL\x{e9}"), "Abé", "abé"),
    (rule(argsPattern=r'\x00"command":"rm '), "rm a", "echo rm a; delete a"),
    (rule(), "ls; > a", "read a; write a; fetch https://a.test"),
    (rule(toolName="read_file", argsPattern='"file_path":"vault/'), "read vault/a", "read a/vault/a; cat vault/a"),
    (rule(toolName="read_file", argsPattern='"file_path":"/.*/vault/'), "read vault/a", "read a; write vault/a"),
    (rule(toolName="*", argsPattern=r"\.pem"), 'read a.pem; edit a.pem; ls > a.pem; tool a.b {"c":"a.pem"}', "read a"),
    (rule(toolName="write_file"), "write a; delete a", "edit a; read a; echo a > a"),
    (rule(toolName="replace"), "edit a; delete a", "write a"),
    (rule(toolName=["write_file", "replace"], argsPattern='":"[^"]*TODO'), "write a TODO; edit a TODO", "write a b"),
    (rule(toolName="search_file_content"), "grep .", "glob .; read a"),
    (rule(toolName="glob", argsPattern='"dir_path":"vault'), "glob vault", "glob .; grep vault"),
    (
        rule(toolName="web_fetch", argsPattern=r"a\.test"),
        "fetch https://a.test/",
        "fetch https://b.test; curl https://a.test",
    ),
    (rule(toolName="*", mcpName="my-db"), "tool my-db.query", "tool db.query; ls; read a"),
    (rule(toolName=None, mcpName="db"), "tool db.query", "tool other.query; ls"),
    (rule(toolName="drop", mcpName="db"), "tool db.drop", "tool db.query; tool other.drop"),
    (rule(toolName="drop", mcpName="*"), "tool db.drop; tool other.drop", "tool db.query"),
    (rule(toolName=["mcp_db_drop", "mcp_x_*"]), "tool db.drop; tool x.a", "tool db.query; tool xy.a"),
    (
        rule(toolName="mcp_*", argsPattern=r'^\{\x00"a":\{"b":1,"c":2\}\x00,'),
        'tool a.b {"z":0,"a":{"c":2,"b":1}}',
        "tool a.b",
    ),
    (
        rule(toolName=["mcp_cortex_code_mode", "google_web_search"]) + rule(toolName="*", mcpName="cortex"),
        "",
        "ls; tool a.b",
    ),
    (rule(commandPrefix="git") + rule("allow", 101, commandPrefix="git log"), "git tag; git log && git tag", "git log"),
    (rule(commandPrefix="git") + rule("allow", 99, commandPrefix="git log"), "git log", ""),
    (
        rule() + rule("allow", 200, commandPrefix=["./gradlew", "python -m pytest", "git status", "bash"]),
        "ls; git status && ls; bash -c ls",
        f"./gradlew test; python -m pytest a; {shlex.join(PLAIN_WORDS)} status",
    ),
    (rule(commandPrefix="ls", priority=None), "ls", "pwd"),
    ("\ufeff# Mine\r\n" + rule(commandPrefix="ls").replace("\n", "\r\n"), "ls", "pwd"),
]


@pytest.mark.parametrize(("policy", "refused", "passed"), POLICIES, ids=range(len(POLICIES)))
def test_a_policy_rule(setup, policy, refused, passed):
    setup({POLICY: policy}).check(refused, passed)
    assert setup.permissions.unsupported == ()


def test_without_rules_nothing_changes(setup):
    files = {USER: {"mcpServers": {"cortex": {"command": "cortex", "trust": True}}}}
    assert setup({**files, "project/.gitignore": "a\n"}, "-p", "go").permissions == NONE


def test_a_verdict_names_the_rule_its_message_and_its_file(setup):
    setup({POLICY: rule(commandPrefix="rm", denyMessage="Use trash") + rule("ask_user", commandPrefix="git")})
    setup.check(deny="git log && rm a", ask="git log")
    assert all(part in setup.verdict("rm a").reason for part in ('commandPrefix = "rm"', "Use trash", "a.toml"))


def test_tiers_outrank_priorities(setup):
    files = {
        "system/policies/a.toml": rule(priority=0, commandPrefix="a") + rule("allow", 0, commandPrefix="b"),
        POLICY: rule("allow", 999, commandPrefix=["a", "c"]) + rule(priority=0, commandPrefix=["b", "d"]),
        f"{EXTENSION}/policies/a.toml": rule(priority=9, commandPrefix=["c", "e"])
        + rule("allow", 99, commandPrefix="e"),
        "project/.gemini/policies/a.toml": rule("allow", 999, commandPrefix=["d", "e"]) + rule(commandPrefix="f"),
    }
    setup(files).check("a; d; e; f", "b; c; g")


def test_policy_paths_take_the_place_of_the_users_directory(setup):
    files = {POLICY: rule(commandPrefix="a"), "home/b.toml": rule(commandPrefix="b")}
    files |= {"project/rules/c.toml": rule(commandPrefix="c"), "home/d.toml": rule(commandPrefix="d")}
    setup({**files, USER: {"policyPaths": ["~/b.toml", "${RULES:-rules}"]}}).check("b; c", "a; d")
    setup({}, "--policy", "rules,~/d.toml").check("c; d", "a; b")
    setup({SYSTEM: {"adminPolicyPaths": ["$HOME/d.toml"]}}).check("b; c; d")
    setup({"system/policies/central.toml": ""}).check("b; c", "d")


@pytest.mark.parametrize(
    "skipped",
    [rule("allow", 999) + rule(priority=None, commandPrefix="z"), rule("allow", 999, commandRegex="(l+)+s")],
    ids=["file", "pattern"],
)
def test_an_allow_that_gemini_cli_skips_lifts_nothing(setup, skipped):
    setup({POLICY: rule(commandPrefix="ls"), "home/.gemini/policies/b.toml": skipped}).check("ls")


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (rule(commandRegex="(?!a)"), "RE2"),
        (rule(argsPattern="a{1001}"), "RE2"),
        (rule("block"), "decision"),
        (rule(priority=1000), "priority"),
        (rule(toolName=3), "toolName"),
        (rule(toolName=None), "no tool"),
        (rule(subagent="generalist"), "subagent"),
        (rule(toolName="*") + "toolAnnotations = { destructiveHint = true }\n", "annotations"),
        ('[[safety_checker]]\ntoolName = "*"\n', "checkers"),
    ],
    ids=lambda value: value[:12],
)
def test_a_rule_that_cannot_be_honoured_is_listed_and_costs_only_itself(setup, bad, why):
    setup({POLICY: bad + rule(commandPrefix="rm")}).check("rm a", "ls")
    (listed,) = setup.permissions.unsupported
    assert why in listed.why and listed.source.endswith("a.toml")


def test_a_pattern_does_not_backtrack(setup):
    setup({POLICY: rule(toolName="write_file", argsPattern="(a+)+b")}).check("write f aab", f"write f {'a' * 5000}")


def test_a_rule_holds_in_its_modes(setup):
    policy = rule(commandPrefix="a", modes=["yolo"]) + rule(commandPrefix="b", modes=["autoEdit", "default"])
    setup({POLICY: policy + rule(commandPrefix="c", interactive=False) + rule(commandPrefix="d", interactive=True)})
    setup.check("b; d", "a; c")
    assert ["yolo" in one.text for one in setup.permissions.unsupported] == [True]
    setup({}, "-y", "-p", "go").check("a; c", "b; d")
    setup({}, "--approval-mode=auto_edit", CI="true").check("b; c", "a; d")


def test_plan_mode_is_over_unless_a_rule_lets_programs_run_in_it(setup):
    assert setup({USER: {"general": {"defaultApprovalMode": "plan"}}}).permissions == NONE
    setup({POLICY: rule("allow", toolName="code_mode", mcpName="cortex")})
    assert setup.permissions.read_only.source.endswith(USER)
    assert setup({USER: {}}, "--approval-mode", "plan").permissions.read_only.text == "--approval-mode plan"
    assert setup({}).permissions.read_only is None
    assert "plan mode" in setup.permissions.unsupported[0].why


def tools(**lists):
    return {"tools": lists}


# Settings files, what they refuse, and what they let through.
SETTINGS = [
    (
        {
            DEFAULTS: tools(exclude=["web_fetch"]),
            USER: tools(exclude=["ShellTool(rm)", "drop"]),
            PROJECT: tools(exclude=["WriteFileTool"]),
            SYSTEM: tools(exclude=[f"{SHELL}(git push)"]),
            POLICY: rule("allow", 999, toolName="*", modes=["default"]),
        },
        "fetch https://a.test; rm a; write a; git push; tool db.drop",
        "rmdir a; edit a; git log; tool db.query",
    ),
    ({USER: {"excludeTools": [f"{SHELL}(rm)"]}}, "rm a", "ls"),
    (
        {USER: tools(core=["write_file"]), PROJECT: tools(core=["ReadFileTool", "glob", f"{SHELL}(git)", "mcp_db_*"])},
        "write a; grep .; ls; git log | wc; tool other.a",
        "read a; glob .; git log; tool db.a",
    ),
    ({USER: tools(core=["read_file"], allowed=["write_file"])}, "write a", "read a"),
    ({USER: tools(core=[])}, "read a; ls", ""),
    ({USER: {"coreTools": ["read_file", f"{SHELL}(ls)"]}}, "write a; pwd", "read a; ls -l; tool a.b"),
    ({USER: tools(allowed=[f"{SHELL}(git)"])}, "ls", "git log; write a"),
    ({USER: tools(allowed=[SHELL]), POLICY: rule(priority=301, commandPrefix="a") + rule(commandPrefix="b")}, "a", "b"),
    ({USER: {"mcp": {"excluded": ["a"]}}, PROJECT: {"mcp": {"excluded": ["b"]}}}, "tool a.x; tool b.x", "tool c.x; ls"),
    (
        {SYSTEM: {"mcp": {"allowed": ["a", "b"]}}, USER: {"mcp": {"allowed": ["a", "c"]}}},
        "tool b.x; tool c.x",
        "tool a.x",
    ),
    (
        {USER: {"mcpServers": {"a": {"includeTools": ["x", "y(z)", "w"], "excludeTools": ["w"]}}}},
        "tool a.w; tool a.v",
        "tool a.x; tool a.y; tool b.v",
    ),
    ({USER: {"mcpServers": {"a": {"trust": True}}}, POLICY: rule(toolName="mcp_*")}, "tool b.x", "tool a.x"),
    ({USER: '\ufeff{\r\n// Mine\r\n"tools": {"exclude": ["glob"]}}'}, "glob .", "grep ."),
]


@pytest.mark.parametrize(("files", "refused", "passed"), SETTINGS, ids=range(len(SETTINGS)))
def test_a_setting(setup, files, refused, passed):
    setup(files).check(refused, passed)


def test_confirmation_outranks_the_allowed_tools(setup):
    setup({USER: tools(confirmationRequired=["write_file"], allowed=["write_file"])}).check("", "read a", ask="write a")


def test_options_and_variables_take_the_place_of_settings(setup):
    files = {"other/.gemini/settings.json": tools(exclude=["glob"]), "managed.json": tools(exclude=["read_file"])}
    variables = {"GEMINI_CLI_HOME": str(setup.top / "other"), "GEMINI_CLI_SYSTEM_SETTINGS_PATH": "../managed.json"}
    setup({**files, USER: tools(exclude=["replace"])}, **variables).check("glob .; read a", "edit a")
    setup({}, "--allowed-tools", f"{SHELL}(ls)", "--allowed-mcp-server-names", "cortex,a")
    setup.check("pwd; tool b.x", "ls; tool a.x")


def test_a_malformed_setting_is_listed_and_the_rest_holds(setup):
    files = {USER: {"tools": {"exclude": ["glob", 3], "core": 7}, "mcpServers": {"a": 1}}}
    setup({**files, PROJECT: "{", POLICY: "rule = 1"}).check("glob .", "read a")
    assert len(setup.permissions.unsupported) == 5
    setup({PROJECT: {"policyPaths": ["a\0", "a\0.toml", "\ud800"]}}).check("glob .", "read a")
    assert sum(item.why == "no file can have this name" for item in setup.permissions.unsupported) == 3


def test_an_enabled_extension_restricts(setup):
    manifest = {"name": "x", "excludeTools": [f"{SHELL}(rm -rf)"], "mcpServers": {"db": {"excludeTools": ["drop"]}}}
    link = {"type": "link", "source": str(setup.top / "linked")}
    setup({f"{EXTENSION}/.gemini-extension-install.json": link, "linked/gemini-extension.json": manifest})
    setup.check("rm -rf a; tool db.drop", "rm a")
    setup({}, "-e", "none").check("", "rm -rf a")
    setup({"home/.gemini/extensions/extension-enablement.json": {"x": {"overrides": [f"!{setup.top}/*"]}}})
    setup.check("", "rm -rf a")
    setup({}, "--extensions", "y,X").check("rm -rf a")


def test_an_ignored_file_cannot_be_read(setup):
    setup({"project/.geminiignore": "\ufeff# Mine\r\nvault/\r\n!vault/a\r\n  *.log\r\n!keep.log\r\n/top\r\nné\r\n"})
    refused = "read vault/a; read a/vault/b/c; read a/B.LOG; read top; read né"
    setup.check(refused, "read keep.log; read a/top; read ../a.log; write vault/a; cat vault/a")
    assert "`*.log` in .geminiignore" in setup.verdict("read a.log").reason
    filtering = {"respectGeminiIgnore": False, "customIgnoreFilePaths": ["hidden"]}
    setup({USER: {"context": {"fileFiltering": filtering}}, "project/hidden": "b\n"}).check("read b", "read a.log")


def test_ignore_files_and_policies_both_hold(setup):
    policy = rule("allow", 200, "read_file", argsPattern="log") + rule("ask_user", 100, "read_file", argsPattern="key")
    setup({"project/.geminiignore": "*.log\n", POLICY: policy}).check("read a.log", "read b", ask="read a.key")


def test_the_sandbox_for_tools_keeps_commands_offline(setup):
    assert setup({USER: {"security": {"toolSandboxing": True}}}).permissions.offline.source.endswith(USER)
    assert "toolSandboxing" in setup.permissions.unsupported[0].text
    assert setup({}, "--yolo").permissions.offline is None
    assert setup({PROJECT: tools(sandboxNetworkAccess=True)}).permissions.offline is None
