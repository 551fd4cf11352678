"""Split a program's arguments into flags, the values of flags, and operands.

No program's options are known in full. `VALUED` lists those that matter to a rule, and the rest is guessed.
"""

from functools import cache

from msgspec import Struct

_GREP = "-e -f -m -A -B -C -d -D --regexp --file --include --exclude --exclude-dir --max-count --context"
_KUBECTL = (
    "-n -l -o -f -k -c -p --namespace --context --kubeconfig --cluster --selector --output --filename --container"
)
_COPY = "-t -S --target-directory --suffix"
_FORGE = "-R -X -f -F -H -t -b -m --repo --method --field --raw-field --title --body --notes --jq --search"
_SQL = "-e -u -h -P -D --execute --user --host"

# The options that take a value. Without an entry, the word after a flag counts as either a value or an operand.
VALUED = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), _GREP),
    "rg": "-e -f -g -t -T -m -A -B -C -r -j -M -d --regexp --file --glob --iglob --type --type-not --replace --context",
    "ag": "-G -A -B -C -m --ignore",
    "sed": "-e -f --expression --file",
    "awk": "-F -v -f -i -e",
    "jq": "-f --indent",
    "head": "-n -c",
    "tail": "-n -c",
    "cut": "-d -f -c -b",
    "sort": "-k -t -o -S -T --output --key",
    "diff": "-x -I -U --exclude --label",
    **dict.fromkeys(("cp", "mv", "ln"), _COPY),
    "install": f"{_COPY} -m -o -g --mode",
    "mkdir": "-m",
    "mktemp": "-p --suffix",
    "touch": "-d -t -r",
    "truncate": "-s -r --size",
    "shred": "-n -s",
    "rsync": "-e -f --rsh --exclude --include --filter --exclude-from --files-from --chmod --link-dest",
    "scp": "-i -P -o -F -J -l",
    "tar": "-f -C -T -X --file --directory --exclude --strip-components",
    "zip": "-x -i",
    "unzip": "-d -x",
    "curl": "-o -d -F -T -H -X -u -A -e -w -b -c -D -K -m -x -E --output --data --data-binary --data-urlencode --json "
    "--data-raw --form --upload-file --header --request --output-dir --write-out",
    "wget": "-O -P -o -a -i -U -t -T --output-document --directory-prefix --post-file --body-file",
    "psql": "-c -d -h -p -U -f -v -o -F --command --dbname --file --host",
    **dict.fromkeys(("mysql", "mariadb"), _SQL),
    "redis-cli": "-h -p -a -n -u -s --user --pass",
    **dict.fromkeys(("kubectl", "oc"), _KUBECTL),
    "helm": "-n -f --namespace --kube-context --values --set --version",
    "make": "-C -f -o -I -W --directory --file --makefile",
    **dict.fromkeys(("gh", "glab"), _FORGE),
    "aws": "--region --profile --output --endpoint-url --query",
    "crontab": "-u",
    "cortex": "-C",
    "nx": "-t -p --target",
    "patch": "-d -i -o -p -r --directory --input",
    "setfacl": "-m -x",
    "ssh-keygen": "-f -t -b -N -C -P",
    "ansible": "-a -m -i -e -u -l --args",
    "gradle": "-x -p --tests --task",
    "git": "-C -c --git-dir --work-tree --namespace --config-env",
    "git branch": "-u --contains --points-at --sort --format",
    "git checkout": "-b -B --orphan",
    "git clean": "-e --exclude",
    "git clone": "-b -o -c -j --branch --depth --origin --reference --filter",
    "git commit": "-m -F -C -c -t --message --file --author --date --fixup --squash",
    "git config": "-f --file --type --default",
    "git grep": _GREP,
    "git log": "-S -G -L -n --grep --author --since --until",
    "git push": "-o --push-option --repo",
    "git restore": "-s --source",
    "git stash": "-m --message",
    "git switch": "-c -C",
    "git tag": "-m -F -u --message",
    "git worktree": "-b -B --reason",
}
# These programs accept any unambiguous prefix of a long option.
_ABBREVIATING = ("git", "rm", "chmod", "chown", "chgrp", "cp", "sed")


class Options(Struct):
    """The arguments of one call, split up."""

    flags: set[str]  # `-rf` gives `-rf`, `-r` and `-f`
    values: dict[str, list[str]]
    operands: list[str]
    doubtful: set[int]  # the indexes of operands that may really be the value of the flag before them
    after_dashes: int | None = None  # the index of the first operand after `--`
    abbreviates: bool = False

    def has(self, *wanted: str) -> bool:
        """Whether any of the flags is present."""
        if not self.flags.isdisjoint(wanted):
            return True
        return self.abbreviates and any(
            len(flag) > 2 and flag[1] == "-" and flag != "--force" and name.startswith(flag)
            for flag in self.flags
            for name in wanted
        )

    def of(self, *flags: str) -> list[str]:
        """All the values that were given to any of the flags."""
        return [value for flag in flags for value in self.values.get(flag, ())]


@cache
def flag_set(flags: str) -> frozenset[str]:
    """The words of a string, as a set."""
    return frozenset(flags.split())


def parse_options(program: str, args: list[str]) -> Options:
    """Split the arguments of a program. The values of git's own options are kept under keys such as `git -C`."""
    if program == "cargo" and args and args[0].startswith("+"):
        args = args[1:]
    if program != "git":
        options = split(args, VALUED.get(program, ""))[0]
    else:
        before, rest = split(args, VALUED["git"], stop_at_operand=True)
        options = split(rest, VALUED.get(f"git {rest[0]}", ""))[0] if rest else before
        options.values |= {f"git {flag}": values for flag, values in before.values.items()}
        options.doubtful.clear()
    options.abbreviates = program in _ABBREVIATING
    return options


def split(args: list[str], valued: str, *, stop_at_operand: bool = False) -> tuple[Options, list[str]]:
    """Split arguments, where `valued` lists the options that take a value.

    With `stop_at_operand`, the options end at the first operand, and the arguments from there on are returned too.
    """
    takes_value = flag_set(valued)
    options = Options(set(), {}, [], set())
    flags, operands = options.flags, options.operands
    at = 0
    while at < len(args):
        arg = args[at]
        at += 1
        if arg == "--":
            if stop_at_operand:
                return options, args[at:]
            options.after_dashes = len(operands)
            operands += args[at:]
            break
        if len(arg) < 2 or arg[0] != "-":
            if stop_at_operand:
                return options, args[at - 1 :]
            operands.append(arg)
            continue
        flag, equals, value = arg.partition("=")
        flags.add(flag)
        if arg[1] != "-" and flag not in takes_value:
            for index, letter in enumerate(flag[1:], 2):
                flags.add("-" + letter)
                if "-" + letter in takes_value:
                    flag, equals, value = "-" + letter, arg[index:], arg[index:]
                    break
        if not equals and flag in takes_value and at < len(args):
            equals, value = "=", args[at]
            at += 1
        if equals:
            options.values.setdefault(flag, []).append(value)
        elif at < len(args) and not args[at].startswith("-"):
            options.doubtful.add(len(operands))
    return options, []
