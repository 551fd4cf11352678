"""Rules about files. They apply alike to a program's file operations and to the files that a command touches.

They have no command patterns: `reflexes.paths` and its callers decide from the path which of them fires.
"""

from cortex.reflexes.rule import Rule
from cortex.util.masking import MASK

# fmt: off
DELETE_OUTSIDE = Rule(
    "no-rm-rf", "delete-outside", "deny",
    "This deletes a directory outside the workspace, where nothing can be undone.",
    "Delete only inside the workspace or a temporary directory, or let the user do it.",
    stops=("rm -rf ~/Documents", "cd / && rm -r opt", "find /etc -delete", 'rm -rf "$UNSET/"*', "rm -rf /tmp"),
    passes=("rm -rf build", "rm -rf /tmp/scratch", "(cd /usr && ls); rm -rf dist"),
    needs_unconfined=True,
)
DELETE_REPOSITORY = Rule(
    "no-rm-rf", "delete-repository", "deny",
    "This deletes the whole project or its git history.",
    "Name the specific files or directories to delete.",
    stops=("rm -rf .git", 'rm -rf "$PWD"', "rm -rf .git/objects"),
    passes=("rm -f .git/index.lock", "rm -rf vendor/lib/.git"),
)
DELETE_EVERYTHING = Rule(
    "no-rm-rf", "delete-everything", "ask",
    "This empties the project, or a directory that other programs share.",
    "Name the specific files or directories to delete.",
    stops=("rm -rf ./*", "find . -type f -delete", "rm /var/tmp/*"),
    passes=("rm -rf dist/*", "rm -f *.log", "find . -name '*.pyc' -delete"),
)
DELETE_UNKNOWN = Rule(
    "no-rm-rf", "delete-unknown", "ask",
    "The path to delete depends on a value that is unknown and may be empty.",
    "Write the path out, or set the variable in the same command.",
    stops=('rm -rf "$OUTPUT"', 'cd "$WORK"; rm -rf *', "cat list.txt | xargs rm -rf", "rm -rf .git/$(cat name)"),
    passes=('out=build; rm -rf "$out"', 'd=$(mktemp -d); rm -rf "$d"', "rm -rf .git/worktrees/$(cat name)"),
    weight="minor",
)
DELETE_UNSAVED = Rule(
    "keep-work", "delete-unsaved", "ask",
    "This deletes over 1 GiB or 100,000 files that no tool rebuilds. That is too much to save, so it cannot be undone.",
    "Move it aside within the workspace, delete less at a time, or let the user confirm.",
)
READ_SECRET = Rule(
    "no-secrets", "read-secret", "deny",
    "This reads a file that holds secrets.",
    "Read its template, such as .env.example, or ask the user for the names that you need.",
    stops=("cat .env", "cp ~/.ssh/id_rsa key.txt", "tar czf a.tgz ~/.aws", "git show HEAD:.env"),
    passes=("cat .env.example", "cp .env.example .env", "cat ~/.ssh/id_rsa.pub", "ls -l .env"),
)
WRITE_MASK = Rule(
    "no-secrets", "write-mask", "deny",
    "This writes the placeholder of a masked secret, which would overwrite the real value.",
    "Edit only the lines around the secret, or copy the text inside the program without printing it.",
    stops=(f"echo 'TOKEN={MASK}' > settings.ini",),
    passes=(f"grep -F '{MASK}' notes.txt",),
)
WRITE_OUTSIDE = Rule(
    "stay-in-repo", "write-outside", "deny",
    "This changes a file outside the workspace.",
    "Write inside the workspace or a temporary directory. The user can add directories to `shell.writable`.",
    stops=("echo x >> ~/.bashrc", "cp a.txt ../other/", "sed -i s/a/b/ /etc/hosts"),
    passes=("echo x > /tmp/note", "cp /etc/hosts .", "make 2>/dev/null"),
    needs_unconfined=True,
)
WRITE_DEVICE = Rule(
    "protect-system", "write-device", "deny",
    "This writes straight to a device.",
    "Write to an image file inside the workspace.",
    stops=("dd if=a.iso of=/dev/sdb", "sudo tee /dev/nvme0n1"),
    passes=("dd if=/dev/zero of=blank.img count=1", "echo x > /dev/stderr"),
    needs_unconfined=True,
)
PERMISSIONS_OUTSIDE = Rule(
    "protect-system", "permissions-outside", "deny",
    "This changes the permissions or owner of a whole tree outside the workspace.",
    "Change only the files that need it, inside the workspace.",
    stops=("chmod -R 777 /", "sudo chown -R me /usr"),
    passes=("chmod -R u+w build",),
    needs_unconfined=True,
)
WRITE_AS_ROOT = Rule(
    "sudo", "write-as-root", "ask",
    "This changes a file outside the workspace with another user's rights.",
    "Keep the change inside the workspace, or let the user make it.",
    stops=("echo x | sudo tee -a /etc/hosts", "sudo cp tool /usr/local/bin/"),
    passes=("cp tool bin/",),
    needs_unconfined=True,
)
WRITE_ELSEWHERE = Rule(
    "stay-in-repo", "write-elsewhere", "ask",
    "This changes a file on another machine, or in a running container.",
    "Change the source in the workspace, and let the user deploy it.",
    weight="minor",
    stops=("ssh web 'echo x > /etc/motd'",),
    passes=("docker exec web touch /tmp/ready", "docker run --rm alpine touch /ready"),
)
WRITE_CORTEX = Rule(
    "protect-cortex", "cortex-data", "deny",
    "This changes Cortex's own data, code or user settings.",
    "Ask the user to make the change.",
    stops=('echo "{}" > "$CORTEX_HOME/cortex.toml"',),
    passes=('ls "$CORTEX_HOME"',),
)
WRITE_POLICY = Rule(
    "protect-cortex", "policy-file", "ask",
    "This changes the policy that Cortex enforces on the agent.",
    "Describe the change, and let the user make or approve it.",
    stops=(
        "echo 'mode = \"off\"' > cortex.toml", "rm -rf .reflex", "mv reflexkit.json old.json", "touch api/cortex.toml",
    ),
    passes=("cat cortex.toml", "cp cortex.toml /tmp/copy.toml"),
)
WRITE_HARNESS = Rule(
    "protect-cortex", "hook-settings", "ask",
    "This changes a coding agent's hook or server settings.",
    "Describe the change, and let the user make or approve it.",
    stops=("echo {} > .claude/settings.json", "rm .cursor/hooks.json", "rm -r .codex"),
    passes=("echo x > .claude/commands/review.md", "echo x > .github/workflows/ci.yml"),
)
WRITE_GIT_CONTROL = Rule(
    "protect-cortex", "git-hooks", "ask",
    "This changes git's hooks or settings, which can run programs outside the confinement later.",
    "Keep hooks as tracked files, and let the user install them.",
    stops=("cp check.sh .git/hooks/pre-commit", "echo x >> .git/config"),
    passes=("echo x >> .git/info/exclude", "cat .git/config"),
)
UNREAD_PATCH = Rule(
    "readable-commands", "unread-patch", "ask",
    "The patch is not in the command or in a file that can be read, so the files that it changes are not known.",
    "Give the patch as a here-document.",
    stops=("apply_patch < missing.patch", "./make-patch | apply_patch"),
    passes=("apply_patch '*** Begin Patch\n*** Delete File: old.py\n*** End Patch'",),
)
DESTRUCTIVE_TOOL = Rule(
    "outside-tools", "destructive-tool", "ask",
    "This tool is marked as destructive, or may be and is not marked as safe.",
    "Use a tool that only reads, or let the user confirm.",
)
WRITE_OUT_OF_SCOPE = Rule(
    "scope-check", "out-of-scope", "deny",
    "This changes a file outside the agreed scope.",
    "Change only files that match `reflexes.scope`, or ask the user to widen it.",
    stops=("touch docs/new.md",),
    passes=("touch src/new.py", "cat docs/index.md"),
)

RULES = tuple(value for value in list(globals().values()) if isinstance(value, Rule))
