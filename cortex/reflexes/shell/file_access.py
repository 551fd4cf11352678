"""Tell which files a program reads, writes or deletes, from its arguments.

The table at the end maps each program to the function that knows its arguments. Any other program is taken to touch
no file.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from cortex.reflexes.shell.matching import is_dry_run
from cortex.reflexes.shell.model import NAME, Call, Touch
from cortex.reflexes.shell.options import VALUED, split


class Effect(Struct):
    """What a program does to one file."""

    touch: Touch
    path: str  # as the program was given it
    copy: str = ""  # where the content ends up, if it is only copied or moved


Effects = Callable[[Call], Iterable[Effect]]

_VIEWERS = (
    "cat tac nl head tail less more most bat batcat view od xxd hexdump strings base64 base32 cut paste join column "
    "fold fmt rev comm cmp sdiff colordiff vimdiff zcat zless bzcat xzcat iconv pr expand shuf pv code open xdg-open "
    "pbcopy xclip xsel glow gpg age"
)


def of(call: Call) -> Iterable[Effect]:
    """The effects of a call. One that only shows help, or is a dry run, has none."""
    effects = _EFFECTS_BY_PROGRAM.get(call.name)
    return effects(call) if effects and not is_dry_run(call) else ()


def _each(touch: Touch, paths: Iterable[str]) -> list[Effect]:
    return [Effect(touch, path) for path in paths]


def _operands(*touches: Touch) -> Effects:
    """For programs that treat all of their operands alike."""
    return lambda call: [Effect(touch, path) for touch in touches for path in call.operands]


def _remove(call: Call) -> list[Effect]:
    is_recursive = call.name not in ("rm", "unlink", "rmdir", "shred") or call.has("-r", "-R", "--recursive")
    return _each("wipe" if is_recursive else "delete", call.operands)


def _search(call: Call) -> list[Effect]:
    """`grep` and the like: a pattern, then the files to search."""
    options = call.options
    if options.has("--files"):
        return []
    paths = options.operands if options.has("-e", "-f", "--regexp", "--file") else options.operands[1:]
    chosen = [glob for glob in options.of("--include", "-g", "--glob") if not glob.startswith("!")]
    return _each("scan", paths) + _each("read", (*options.of("-f", "--file"), *chosen))


def _filter(call: Call) -> list[Effect]:
    """`sed`, `awk`, `jq` and `yq`: a program, then files, which may be edited in place."""
    options = call.options
    paths = options.operands if options.has("-e", "-f", "--expression", "--file") else options.operands[1:]
    if call.name == "yq" and options.operands[:1] in (["e"], ["eval"], ["ea"], ["eval-all"]):
        paths = options.operands[2:]
    elif call.name == "jq":
        paths = options.operands[1 + 2 * (call.args.count("--arg") + call.args.count("--argjson")) :]
    elif call.name in ("sed", "yq") and call.args[:2] == ["-i", ""]:
        paths = options.operands[2:]
    if call.name != "jq" and options.has("-i", "--in-place", "--inplace"):
        return _each("write", paths)
    scripts = options.of("-e") or options.operands[:1] if call.name == "sed" else []
    return _each("read", paths) + _each("write", (script[2:].strip() for script in scripts if script.startswith("w ")))


def _sort(call: Call) -> list[Effect]:
    return _each("read", call.operands) + _each("write", call.options.of("-o", "--output"))


def _convert(call: Call) -> list[Effect]:
    """`uniq`: an input file, then an output file."""
    return _each("read", call.operands[:1]) + _each("write", call.operands[1:2] if not call.options.doubtful else ())


def _patch(call: Call) -> list[Effect]:
    directory = os.path.join("", *call.options.of("-d", "--directory"))
    written = call.options.of("-o") or call.operands[:1] or ([NAME] if directory else [])
    return _each("write", (os.path.join(directory, path) for path in written))


def _keygen(call: Call) -> list[Effect]:
    return [] if call.has("-l", "-y", "-F", "-e", "-L", "-Y") else _each("write", call.options.of("-f"))


def _output_option(call: Call) -> list[Effect]:
    """Compilers and the like, which write the file after `-o`."""
    pairs = zip(call.args, call.args[1:], strict=False)
    return _each("write", (path for flag, path in pairs if flag in ("-o", "--output")))


def _permissions(call: Call) -> list[Effect]:
    """`chmod`, `chown` and the like: usually a mode or an owner, then files."""
    has_mode_operand = not call.has("--reference") and not (call.name == "chmod" and call.has("-x", "-w", "-r"))
    has_mode_operand = has_mode_operand and call.name != "setfacl"
    paths = call.operands[1:] if has_mode_operand else call.operands
    return _each("chmod-tree" if call.has("-R", "--recursive") else "chmod", paths)


def _transfer(call: Call) -> Iterator[Effect]:
    """`cp`, `mv`, `ln`, `install`, `rsync` and `scp`."""
    name, operands = call.name, call.operands
    if name == "rsync" and call.has("-n", "--list-only"):
        return
    if name == "install" and call.has("-d"):
        yield from _each("mkdir", operands)
        return
    directories = call.options.of("-t", "--target-directory")
    if name == "ln" and len(operands) == 1:
        directories = directories or ["."]
    if not directories and len(operands) < 2:
        return
    sources, target = (operands, directories[0]) if directories else (operands[:-1], operands[-1])
    is_directory = bool(directories) or len(sources) > 1 or target.endswith("/") or _is_directory(call, target)
    for source in sources:
        copy = f"{target}/{source.rpartition('/')[2] or NAME}" if is_directory else target
        if _is_remote(call, target):
            yield Effect("scan", source)
            continue
        yield Effect("scan", source.partition(":")[2] if _is_remote(call, source) else source, copy)
        yield Effect("replace" if name in ("mv", "ln") else "write", copy.replace("*", NAME))
        if name == "mv" or call.has("--remove-source-files"):
            yield Effect("remove", source)
        if name == "rsync" and any(flag.startswith("--del") for flag in call.options.flags):
            yield Effect("wipe", f"{target}/*" if source.endswith(("/", "/.")) or source == "." else copy)


def _is_directory(call: Call, path: str) -> bool:
    if call.has("-T") or (call.name == "ln" and call.has("-n")):
        return False
    return path in (".", "..") or os.path.isdir(call.scope.locate(path))


def _is_remote(call: Call, path: str) -> bool:
    return call.name in ("rsync", "scp") and ":" in path.partition("/")[0]


def _dd(call: Call) -> Iterator[Effect]:
    for arg in call.args:
        if arg.startswith(("if=", "of=")):
            yield Effect("read" if arg[0] == "i" else "write", arg[3:])


def _tar(call: Call) -> list[Effect]:
    if not call.args:
        return []
    first = call.args[0]
    options = split([first if first.startswith("-") else f"-{first}", *call.args[1:]], VALUED["tar"])[0]
    directory = "".join(f"{directory}/" for directory in options.of("-C", "--directory")[-1:])
    if options.has("-x", "--extract"):
        return _each("write", [directory + NAME])
    if not options.has("-c", "-r", "-u", "--create"):
        return []
    members = [os.path.join(directory, member) for member in options.operands]
    removed = _each("wipe", members) if options.has("--remove-files") else []
    return _each("scan", members) + _each("write", options.of("-f", "--file")) + removed


def _zip(call: Call) -> list[Effect]:
    args = call.args[: call.args.index("-x")] if "-x" in call.args else call.args
    operands = split(args, "")[0].operands
    if call.name != "zip":
        operands = operands[1:]  # the first is the verb of `7z`
    return _each("write", operands[:1]) + _each("scan", operands[1:]) if call.name == "zip" or args[:1] == ["a"] else []


def _unzip(call: Call) -> list[Effect]:
    return [] if call.has("-l", "-p", "-t") else _each("write", [f"{(call.options.of('-d') or ['.'])[0]}/{NAME}"])


def _compress(call: Call) -> list[Effect]:
    keeps_files = call.has("-c", "--stdout", "-l", "-t")
    return _each("read", call.operands) + ([] if keeps_files else _each("write", call.operands))


def _curl(call: Call) -> list[Effect]:
    """The files that `curl` uploads or saves."""
    options = call.options
    sent = options.of("-d", "--data", "--data-binary", "--data-urlencode", "--json", "-F", "--form", "-H")
    files = [found[1] for value in sent if (found := re.match(r"(?:[\w-]*=?@|[\w-]+=<)([^;]+)", value))]
    files += options.of("-T", "--upload-file") + [url[7:] for url in options.operands if url.startswith("file://")]
    written = options.of("-o", "--output", "-c", "-D") + ([NAME] if options.has("-O", "--remote-name") else [])
    return _each("read", files) + _each("write", written)


def _wget(call: Call) -> list[Effect]:
    options = call.options
    directory = (options.of("-P", "--directory-prefix") or ["."])[0]
    written = options.of("-O", "--output-document") or [f"{directory}/{NAME}"]
    return _each("read", options.of("--post-file", "--body-file")) + _each("write", written)


def _uploader(call: Call) -> list[Effect]:
    """Clients that send the files named after a verb, as `aws s3 cp` and `gh gist create` do."""
    operands = call.operands
    if operands[:2] == ["gist", "create"]:
        return _each("read", operands[2:])
    verb = next((at for at, word in enumerate(operands[:3]) if word in ("cp", "sync", "copy", "put")), None)
    if verb is None:
        return []
    *sources, target = operands[verb:]
    return [Effect("scan", path.rpartition(":")[2], "" if ":" in target else target) for path in sources[1:]]


def _httpie(call: Call) -> list[Effect]:
    return _each("read", (found[1] for arg in call.operands if (found := re.match(r"(?:\w*=?)@(.+)", arg))))


def _openssl(call: Call) -> Iterator[Effect]:
    """`openssl` counts as reading its input only if it would print a private key."""
    shows_key = "-pubout" not in call.args and "-out" not in call.args and call.args[:1] != ["x509"]
    for flag, path in zip(call.args, call.args[1:], strict=False):
        if flag in ("-out", "-keyout"):
            yield Effect("write", path)
        elif flag == "-in" and shows_key and ("-noout" not in call.args or "-text" in call.args):
            yield Effect("read", path)


def _sqlite(call: Call) -> list[Effect]:
    file, statements = call.operands[:1], ";".join((*call.operands[1:], call.stdin))
    is_changed = re.search(r"(?i)(?:^|;)\s*+(?:insert|update|delete|replace|create|alter|drop)\s", statements)
    return _each("read", file) + _each("write", file if is_changed and file != [":memory:"] else ())


def _git(call: Call) -> list[Effect]:
    options = call.options
    verb, *rest = options.operands or [""]
    effects: list[Effect] = []
    if verb in ("show", "diff", "blame", "cat-file", "grep") or (verb == "log" and options.has("-p", "--patch")):
        if not options.has("--stat", "--name-only", "--name-status", "--quiet"):
            named = rest[1:] if verb == "grep" and not options.has("-e") else rest
            effects = _each(
                "read", (path.rpartition(":")[2] for path in named if not path.startswith((":!", ":^", ":(")))
            )
    elif verb == "clone" and rest:
        effects = _each("mkdir", rest[1:2] or [NAME])
    elif verb == "init":
        effects = _each("mkdir", rest[-1:] if not options.has("-b") or len(rest) > 1 else ())
    elif verb in ("rm", "mv") and not options.has("--cached", "-n"):
        effects = _each("remove", (path for path in rest if path != "."))
    directory = os.path.join("", *options.of("git -C"))
    return [Effect(effect.touch, os.path.join(directory, effect.path)) for effect in effects if effect.path]


_EFFECTS_BY_PROGRAM: dict[str, Effects] = {
    **dict.fromkeys(_VIEWERS.split(), _operands("read")),
    **dict.fromkeys(("source", "."), lambda call: _each("read", call.args[:1])),
    **dict.fromkeys(("vi", "vim", "nvim", "nano", "emacs", "ed", "sudoedit"), _operands("read", "write")),
    **dict.fromkeys(("tee", "touch", "truncate", "sponge", "dos2unix", "mkfifo", "fallocate"), _operands("write")),
    **dict.fromkeys(("rm", "unlink", "rmdir", "shred", "rimraf", "trash", "trash-put", "srm"), _remove),
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack"), _search),
    **dict.fromkeys(("sed", "awk", "jq", "yq"), _filter),
    **dict.fromkeys(("chmod", "chown", "chgrp", "chattr", "setfacl"), _permissions),
    **dict.fromkeys(("cp", "mv", "ln", "install", "rsync", "scp"), _transfer),
    **dict.fromkeys(("aws", "gh", "gsutil", "gcloud", "rclone", "s3cmd", "docker", "kubectl"), _uploader),
    **dict.fromkeys(("http", "https", "xh"), _httpie),
    "sqlite3": _sqlite,
    **dict.fromkeys(("gzip", "gunzip", "bzip2", "xz", "zstd"), _compress),
    "mkdir": _operands("mkdir"),
    "diff": _operands("scan"),
    **dict.fromkeys(("cc", "gcc", "g++", "clang", "rustc", "go", "pandoc"), _output_option),
    "patch": _patch,
    "ssh-keygen": _keygen,
    "sort": _sort,
    "uniq": _convert,
    "dd": _dd,
    "tar": _tar,
    "zip": _zip,
    "7z": _zip,
    "unzip": _unzip,
    "curl": _curl,
    "wget": _wget,
    "openssl": _openssl,
    "git": _git,
}
