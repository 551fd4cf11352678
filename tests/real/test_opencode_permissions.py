"""OpenCode's permissions, through its own tools and through a program, in one chat."""

import json

from real.clients import OpenCode
from scripted_model import Call
from support import make_files

_USER = {"permission": {"bash": {"*": "allow", "uname *": "deny", "touch *": "ask"}, "read": {"vault/*": "deny"}}}
_PROJECT = {"permission": {"bash": {"uname -s": "allow"}, "edit": {"*.lock": "deny", "asked.txt": "ask"}}}
_AGENT = "---\ndescription: Note: it builds\npermission:\n  edit:\n    free.lock: allow\n  glob: deny\n---\nBuild.\n"
# It adds a rule that is in no file, and stands in for the user: it records what each prompt can show.
_PLUGIN = """
import { appendFileSync } from "node:fs";
export const Other = async () => {
  const inputs = new Map();
  return {
    config: async (config) => void (config.permission.bash["whoami"] = "deny"),
    event: async ({ event: { type, properties: about } }) => {
      if (type === "message.part.updated") inputs.set(about.part.callID, about.part.state?.input);
      if (type === "permission.asked")
        appendFileSync("prompts", JSON.stringify({ ...about, input: inputs.get(about.tool.callID) }) + "\\n");
    },
  };
};
"""
_PROGRAM = """
for step in STEPS:
    try:
        step()
        print("passed")
    except Denied as refusal:
        print(refusal)
"""


class Approving(OpenCode):
    def launch(self, url):
        command, env = super().launch(url)
        return [*command, "--auto"], env


def test_a_program_is_refused_and_asked_as_opencodes_own_tools_are(repo, tmp_path):
    client = Approving(repo, home := tmp_path / "home")
    make_files(home, {".config/opencode/opencode.jsonc": json.dumps(_USER)})
    files = dict.fromkeys(["vault/key", "a.lock", "free.lock", "asked.txt"], "a\n")
    own = {".opencode/agents/build.md": _AGENT, ".opencode/plugins/other.js": _PLUGIN}
    make_files(repo, {"opencode.json": json.dumps(_PROJECT), **files, **own})
    assert client.cortex("install", "--agent", "opencode").returncode == 0
    cases = [
        (client.shell("true && uname -a"), "sh('true && uname -a')", ".config/opencode/opencode.jsonc"),
        (client.shell("uname -s"), "sh('uname -s')", None),
        (client.shell("whoami"), "sh('whoami')", "OpenCode's permissions for the agent build"),
        (client.read("vault/key"), "read('vault/key')", '`"read": {"vault/*": "deny"}`'),
        (client.edit("a.lock", "a", "b"), "edit('a.lock', 'a', 'b')", "in opencode.json"),
        (client.edit("free.lock", "a", "b"), "edit('free.lock', 'b', 'c')", None),
        (Call("glob", {"pattern": "*"}), "glob('*')", ".opencode/agents/build.md"),
    ]
    asked = ["sh('touch made')", "write('asked.txt', 'new\\n')", "sh('touch never', unconfined=True)"]
    steps = ", ".join(f"lambda: {code}" for code in [*(code for _, code, _ in cases), *asked])
    model = client.play(*(call for call, _, _ in cases), client.code_mode(_PROGRAM.replace("STEPS", f"[{steps}]")))

    *native, ours = model.results
    lines = ours.splitlines()
    for (_, code, named), theirs, line in zip(cases, native, lines, strict=False):
        assert ("rule which prevents" in theirs or "unavailable tool" in theirs) == bool(named), (code, theirs)
        assert (named or "passed") in line, (code, ours)
    assert lines[len(cases) :][:2] == ["passed", "passed"] and "cortex allow" in lines[len(cases) + 2]
    assert (repo / "made").exists() and not (repo / "never").exists()
    command, change = map(json.loads, (repo / "prompts").read_text().splitlines())
    assert (command["permission"], command["patterns"]) == ("bash", ["touch made"])
    assert command["input"]["command"] == "touch made"
    assert change["patterns"] == ["asked.txt"] and "-a\n+new\n" in change["metadata"]["diff"]
    assert '\\"command\\":\\"touch made' not in json.dumps(model.requests[-1].body)  # the call is as the model made it
