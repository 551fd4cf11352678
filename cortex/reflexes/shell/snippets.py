"""Find the commands and file operations in a snippet of Python, JavaScript, Ruby, Perl, PHP or awk.

One scanner serves them all. It knows strings, comments, simple assignments and calls of well-known functions. A value
that it cannot follow is taken to be some name in the current directory.
"""

import re
from contextlib import suppress

from cortex.bash.nodes import UnreadableError
from cortex.bash.words import unescape
from cortex.reflexes.rules.system import RUN_REMOTE_CODE
from cortex.reflexes.shell.model import BREAK, FETCHED, NAME, UNKNOWN, Call, Touch, Walker
from cortex.reflexes.shell.options import flag_set

_TOKEN = (
    r'''(?s)"""(?:[^"\\]|\\.|"(?!""))*+(?:""")?|\'\'\'(?:[^'\\]|\\.|'(?!''))*+(?:\'\'\')?'''
    r"""|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?|COMMENT[^\n]*|[$@]?\w+|[=!<>]=|=>|[^ \t\r]"""
)
_QUOTES = "\"'`"
_MAX_TOKENS = 120  # only this much of an argument list is examined, which keeps the time linear

_TOUCHES: dict[str, Touch] = {
    **dict.fromkeys(flag_set("rmtree remove_tree rm_rf rm_r remove_dir rimraf removeSync emptyDirSync"), "wipe"),
    **dict.fromkeys(flag_set("remove unlink unlinkSync rm rmSync rm_f rmdir rmdirSync removedirs delete"), "delete"),
    **dict.fromkeys(flag_set("read readFile readFileSync readlines readTextFile readTextFileSync file"), "read"),
    **dict.fromkeys(flag_set("read_text read_bytes createReadStream file_get_contents readfile dotenv_values"), "read"),
    **dict.fromkeys(flag_set("write writeFile writeFileSync appendFile appendFileSync writeTextFile"), "write"),
    **dict.fromkeys(flag_set("write_text write_bytes touch createWriteStream file_put_contents truncate"), "write"),
    **dict.fromkeys(flag_set("mkdir makedirs mkdirSync mkdir_p"), "mkdir"),
    **dict.fromkeys(flag_set("chmod chmodSync chown"), "chmod"),
}
_ON_PATH_OBJECTS = flag_set("read_text read_bytes write_text write_bytes touch unlink rmdir mkdir chmod open")
# These names are common, so they count only on a module that handles files.
_AMBIGUOUS = flag_set("remove delete read write file truncate copy move rename replace")
_FILE_MODULES = flag_set("os shutil fs fse promises File FileUtils IO Dir Deno Bun")
_OPENING = flag_set("io codecs gzip bz2 lzma tarfile builtins aiofiles")
_COPYING = flag_set("copy copy2 copyfile copytree copyFile copyFileSync cp cp_r cpSync")
_MOVING = flag_set("move rename renameSync replace mv")
_RUNNING = flag_set(
    "system popen Popen run call check_call check_output getoutput getstatusoutput exec execSync execFile "
    "execFileSync spawn spawnSync shell_exec passthru"
)
_JOINING = flag_set("join joinpath resolve Path")
_KEEPING_THE_VALUE = flag_set("expanduser expand_path str abspath require split get")
_DOWNLOADING = flag_set("urlopen fetch requests httpx")


class Snippet:
    """The code that one call of an interpreter runs. Positions such as `at` are indexes into its tokens."""

    def __init__(self, walker: Walker, call: Call, code: str) -> None:
        self._walker = walker
        # The copy has a scope of its own, so that a `chdir` in the code does not move the shell.
        self._call = Call(call.name, call.args, call.scope.child(), call.stdin, call.text, call.parent)
        self._interpreter = call
        self._uses_subprocess = "subprocess" in code
        self._uses_cortex = "cortex" in code
        self._imports_names = "from os import" in code or "from shutil import" in code
        self._has_real_database = ":memory:" not in code
        comment = "//" if call.name in ("node", "bun", "deno", "tsx", "ts-node") else "(?<![^\\s;])#"
        if call.name in ("perl", "ruby"):
            code = re.sub(r"(?:%x|\bqx)[({]([^(){}]*)[)}]", r"`\1`", code)
        self._tokens: list[str] = re.findall(_TOKEN.replace("COMMENT", comment), code)
        self._variables: dict[str, str] = {}
        self._lists: dict[str, list[str]] = {}
        self.printed = ""  # what awk prints, since it is often used to write commands for a shell

    def scan(self) -> None:
        """Tell the walker of each command and file operation in the code."""
        tokens, language = self._tokens, self._call.name
        for at, token in enumerate(tokens):
            following = tokens[at + 1] if at + 1 < len(tokens) else ""
            if token[0] == "`" and language in ("perl", "ruby", "php"):
                self._shell(_literal(token))
            elif language == "awk" and token[0] == '"':
                self._awk_string(at)
            elif following == "=" and token.lstrip("$").isidentifier() and tokens[at - 1] not in ("(", ",", "."):
                self._assign(token, self._arguments(at + 2, ";\n")[0])
            elif following in ("in", "of") and tokens[at + 2 : at + 3] in (["["], ["("]):
                # A loop's variable stands for each of its items.
                self._variables[token] = BREAK.join(self._items(tokens[at + 2 : at + _MAX_TOKENS])) or NAME
            elif following == "(":
                self._function(at, at + 2, "")
            elif language in ("perl", "ruby") and (following[:1] in ('"', "'", "$") or following == "glob"):
                self._function(at, at + 1, ";\n")

    def _assign(self, name: str, tokens: list[str]) -> None:
        is_fetched = not _DOWNLOADING.isdisjoint(tokens) or self._variables.get("".join(tokens[:1])) == FETCHED
        self._variables[name] = FETCHED if is_fetched else self._value(tokens)[:4096]
        self._lists[name] = self._items(tokens) if tokens[:1] == ["["] else []

    def _function(self, at: int, start: int, ends: str) -> None:
        """Handle a call of the function named at `at`, whose arguments run from `start` to one of `ends`."""
        tokens = self._tokens
        name = tokens[at]
        receiver = tokens[at - 2] if at > 1 and tokens[at - 1] == "." else ""
        if name in ("delete", "fetch", "request", "Request") and receiver not in _FILE_MODULES:
            self._request(name, self._arguments(start, ends))
        if name in _AMBIGUOUS and receiver not in _FILE_MODULES and (receiver or not self._imports_names):
            return
        is_known_receiver = receiver in _OPENING or receiver in _FILE_MODULES or receiver in self._variables
        if name == "open" and receiver.isidentifier() and not is_known_receiver:
            return
        if name in ("run", "call") and not self._uses_subprocess:
            return
        if name in ("execvp", "execv"):
            self._run(self._items(self._arguments(start, ends)[-1]))
        elif (name, receiver) == ("execute", "os"):
            self._running_function(name, self._arguments(start, ends))
        elif name in _TOUCHES or name in ("open", "fopen"):
            self._file_function(at, name, receiver, self._arguments(start, ends))
        elif name in _COPYING or name in _MOVING:
            paths = [self._value(argument) for argument in self._arguments(start, ends)[:2]]
            self._run(["cp" if name in _COPYING else "mv", "--", *paths])
        elif (name in _RUNNING or name == "eval") and receiver != "/":  # not the `exec` of a regex
            self._running_function(name, self._arguments(start, ends))
        elif name in ("main", "cli") and self._uses_cortex:
            self._run(["cortex", *self._items(self._arguments(start, ends)[0])])
        elif name == "chdir":
            self._call.scope.change_directory(self._value(self._arguments(start, ends)[0]))
        elif name in ("execute", "executescript", "query") and self._has_real_database:
            self._run(["psql", "-c", self._value(self._arguments(start, ends)[0])])

    def _request(self, name: str, arguments: list[list[str]]) -> None:
        """Handle an HTTP DELETE, as in `requests.delete(url)` and `fetch(url, {method: "DELETE"})`."""
        if name == "delete" or any(token[1:-1].upper() == "DELETE" for argument in arguments for token in argument):
            urls = [value for value in map(self._value, arguments[:2]) if value.startswith(("http://", "https://"))]
            if urls:
                self._run(["curl", "-X", "DELETE", urls[0]])

    def _file_function(self, at: int, name: str, receiver: str, arguments: list[list[str]]) -> None:
        """Handle a function that reads, writes or deletes a file."""
        if self._call.name == "python" and name in _ON_PATH_OBJECTS and receiver:
            if receiver == ")":
                arguments.insert(0, self._receiver(at - 2))
            elif receiver in self._variables or name.endswith(("_text", "_bytes")):
                arguments.insert(0, [receiver])
        values = [self._value(argument) for argument in arguments[:3]]
        touch = _TOUCHES.get(name, "read")
        if name in ("open", "fopen"):
            if self._call.name == "perl":
                both = "".join(values[1:]).strip()
                values = [both.lstrip("<> "), "w" if both.startswith(">") else "r"]
            modes = [value for value in values[1:] if len(value) < 4]
            touch = "write" if any(letter in mode for mode in modes for letter in "wax") else "read"
        elif touch == "delete" and any("recursive" in argument for argument in arguments):
            touch = "wipe"
        self._touch(touch, values[0])

    def _running_function(self, name: str, arguments: list[list[str]]) -> None:
        """Handle a function that runs a command or evaluates code."""
        first = arguments[0]
        if name in ("exec", "eval") and (
            not _DOWNLOADING.isdisjoint(first)
            or self._variables.get("".join(first[:1])) == FETCHED
            or ("stdin" in first and FETCHED in self._call.stdin)
        ):
            self._walker.report(RUN_REMOTE_CODE, self._interpreter)
        elif name == "eval" or (name == "exec" and self._call.name == "python") or not first:
            return
        elif argv := self._items(first) if first[0] == "[" else self._lists.get(first[0]):
            self._run(argv)
        elif len(arguments) > 1 and arguments[1][:1] == ["["]:
            self._run([self._value(first), *self._items(arguments[1])])
        elif name in ("system", "exec") and len(arguments) > 1 and arguments[1][:1] and arguments[1][0][0] in _QUOTES:
            self._run([self._value(argument) for argument in arguments])
        else:
            self._shell(self._value(first))

    def _awk_string(self, at: int) -> None:
        """In awk, what a string means depends on the pipe or the redirection beside it."""
        tokens = self._tokens
        text, before, after = _literal(tokens[at]), tokens[at - 1], tokens[at + 1 : at + 3]
        is_printed = not {"print", "printf"}.isdisjoint(tokens[max(0, at - 12) : at])
        if after == ["|", "getline"] or (before == "|" and tokens[at - 2] != "|"):
            self._shell(text)
            if before == "|" and text in ("sh", "bash"):
                self._shell(self.printed)
        elif before == "print":
            self.printed = text + (UNKNOWN if after and after[0][0] == "$" else "")
        elif before == ">" and is_printed:
            self._touch("write", text)
        elif before == "<" and "getline" in tokens[max(0, at - 4) : at]:
            self._touch("read", text)

    def _touch(self, touch: Touch, path: str) -> None:
        for each in path.replace(FETCHED, NAME).split(BREAK):
            if each != NAME and "://" not in each:
                self._walker.touch(touch, self._call.scope.locate(each), self._interpreter)

    def _run(self, argv: list[str]) -> None:
        self._walker.command(argv, self._call.scope.child(), "", self._call.text, self._interpreter)

    def _shell(self, source: str) -> None:
        # The text may not be a command at all: `run("it's done")` could be any function named `run`.
        with suppress(UnreadableError):
            self._walker.script(source, self._interpreter, self._call.scope.child())
        self._walker.spend(0)  # an exhausted budget must not be suppressed

    def _arguments(self, start: int, ends: str) -> list[list[str]]:
        arguments = _split(self._tokens[start : start + _MAX_TOKENS], ends)
        self._walker.spend(sum(map(len, arguments)))
        return arguments

    def _items(self, tokens: list[str]) -> list[str]:
        """The values of a list literal."""
        return [self._value(item) for item in _split(tokens[1:], "") if item]

    def _receiver(self, end: int) -> list[str]:
        """The expression that ends with the parenthesis at `end`."""
        unclosed = 0
        for at in range(end, max(-1, end - _MAX_TOKENS), -1):
            unclosed += (self._tokens[at] == ")") - (self._tokens[at] == "(")
            if not unclosed and self._tokens[at] != "." and self._tokens[at - 1] != ".":
                is_call = self._tokens[at] == "(" and self._tokens[at - 1] in ("Path", "expanduser", "home", "resolve")
                if not is_call:
                    return self._tokens[at : end + 1]
        return []

    def _value(self, tokens: list[str]) -> str:
        """The text that an expression most likely stands for."""
        scope = self._call.scope
        pieces: list[str] = []
        separator = ""
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
            text = _literal(token) if token[0] in _QUOTES else token
            if text in ("HOME", "homedir") or token == "home":
                pieces.append(scope.get("HOME"))
            elif token[0] in _QUOTES:
                if before == "f" or token[0] == "`":
                    text = re.sub(r"\$?\{([^{}]*)\}", lambda found: _first(self._variables.get(found[1], NAME)), text)
                if before != "(" or tokens[0] not in ("require", "__import__"):
                    pieces.append(scope.get("HOME") + text[1:] if text == "~" or text.startswith("~/") else text)
            elif token in ("getcwd", "cwd"):
                pieces.append(scope.cwd)
            elif token in ("gettempdir", "tmpdir", "mkdtemp", "mkdtempSync"):
                pieces.append(f"/tmp/{NAME}")
            elif token == "+" and not pieces:
                pieces.append(NAME)
            elif token == "/" or token in _JOINING:
                separator = "/"
            elif token in self._variables and before != ".":
                value = self._variables[token].replace(FETCHED, NAME)
                pieces.append(value if len(tokens) == 1 else _first(value))
            elif (after == "(" and token not in _KEEPING_THE_VALUE) or (
                token.lstrip("$").isidentifier() and after in ("", ",", ")", "/", "+") and before != "."
            ):
                pieces.append(NAME)
        value = separator.join(pieces) or NAME
        self._walker.spend(len(value))
        return value


def _first(items: str) -> str:
    return items.partition(BREAK)[0]


def _literal(token: str) -> str:
    """The text of a string token."""
    width = 3 if token[:3] in ('"""', "'''") else 1
    return unescape(token[width:].removesuffix(token[:width]))


def _split(tokens: list[str], ends: str) -> list[list[str]]:
    """The comma-separated expressions, up to the closing bracket or one of `ends`."""
    arguments: list[list[str]] = [[]]
    unclosed = 0
    for token in tokens:
        unclosed += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if unclosed < 0 or (not unclosed and (token in ("or", "if") or (len(token) == 1 and token in ends))):
            break
        if token == "," and not unclosed:
            arguments.append([])
        elif token != "\n":
            arguments[-1].append(token)
    return arguments
