"""Find the statements that a command sends to a database, through whichever client, and tell which destroy data."""

import re
from collections.abc import Iterator

from cortex.reflexes.shell.model import Call
from cortex.reflexes.shell.options import flag_set

DROPS_DATABASE = r"drop\s+(?:database|keyspace)\b"
_OBJECTS = (
    r"(?:external\s+|foreign\s+|dynamic\s+)?table|schema|owned|user|role|measurement|series|collection|bucket|stream|"
    r"topic|warehouse|stage|space|graph|class|partition|tablespace|catalog|dataset|scope|shard|retention\s+policy|"
    r"materialized\s+view|subscription|publication|namespace|cluster|tenant|source|sink|connector|all|stable|tag|edge"
)
_NO_FILTER = r"(?!.*\b(?:where|filter|use\s+keys)\s(?!\s*(?:1\s*=\s*1|true|1)\s*$))"
DESTROYS_DATA = "|".join((
    rf"drop\s+(?:{_OBJECTS})\b",
    r"drop\s.*\bcascade\b",
    r"truncate\s",
    r"remove\s+(?:table|database|namespace)\s",
    r"delete\s+(?:database|timeseries|storage\s+group)\s",
    r"(?:clear|drop)\s+(?:silent\s+)?(?:all|graph|default|space)\b",
    r"match\s*\(\w+(?::\w+)?\)\s*(?:detach\s+)?delete\b",
    r"alter\s+table\s++(?:\S++\s++){1,5}?(?:drop\s++(?!constraint|index|key|foreign|default|not\s)|truncate\s)",
    rf"alter\s+table\s++(?:\S++\s++){{1,4}}?delete\s{_NO_FILTER}",
    rf"(?>with\s.*?\)\s*+(?=delete|update))?(?:delete\s+from|update\s++\S++\s++set)\s{_NO_FILTER}",
    r"delete\s+[\w.]+\s*$",
    r"insert\s+overwrite\s|create\s+or\s+replace\s+(?:database|schema)\s",
    r"restore\s+database\s.*\breplace\b|vacuum\s.*\bretain\s+0\s",
    r"reset\s+(?:master|binary\s+logs)|purge\s+(?:binary|master)\s+logs",
    r"select\s+(?:drop_chunks|pg_drop_replication_slot)\s*\(",
))  # fmt: skip
# Each destructive statement has one of these in it.
_KEYWORDS = (
    "drop", "truncate", "remove", "delete", "clear", "update", "overwrite", "replace", "vacuum", "reset", "purge",
)  # fmt: skip

# What holds no statement that runs: strings, comments, a function's body, and the rows of `COPY`.
# MySQL runs what is inside `/*!40000 ... */`.
_NOT_CODE = (
    r"(?ims)'(?:[^'ESCAPE]++|''|\\.)*+'?|--(?=\s|$)[^\n]*|^[ \t]*(?:--|#|//)[^\n]*|/\*!\d*|/\*(?:.*?\*/|.*)"
    r"|\bas\s+(\$\w*\$).*?(?:\1|\Z)|(?<=from stdin;).*?(?:\n\\\.|\Z)"
)
# Besides a semicolon, these end a statement or begin one.
_SEPARATOR = r"(?im);|^[ \t]*(?:go|/)[ \t]*$|\$\w*\$\s*begin\b|\bthen(?=\s+(?:drop|truncate)\s)"
# A client's own commands, such as `\c shop`, end at the line's end.
_CLIENT_COMMANDS = r"(?:\s*+[\\.][^\n]*+)*+\s*+"

_TEXT_FLAGS = flag_set(
    "-m -t -b -k --message --title --body --text --description --comment --note --notes --grep --search --filter "
    "--match --pattern --name --subject --summary --prompt --reason --label --value --content"
)
_TEXT_VERBS = flag_set(
    "search find grep lint format fmt parse explain validate check help comment post send say ask chat note notify "
    "commit add new create produce publish pub set put log logs transpile translate analyze compile"
)
_QUERY_KEYS = "q|query|sql|stmt|statements?|ksql|command|cypher|update|ddl|gremlin"


def code_of(call: Call) -> list[str]:
    """Every text in which a database client could be given code: operands, option values, input and files."""
    values = (value for values in call.options.values.values() for value in values)
    return [*call.operands, *values, call.stdin, *call.given]


def code_of_other(call: Call) -> list[str]:
    """The same for a program that may be no database client. Titles, messages and search terms are left out."""
    if not _TEXT_VERBS.isdisjoint(call.operands[:3]) and not any(
        "sql" in arg or "ddl" in arg for arg in call.options.flags
    ):
        return []
    texts = [call.stdin, *call.given]
    for before, arg in zip(["", *call.args], call.args, strict=False):
        flag, _, value = arg.partition("=") if arg[:1] == "-" else (before, "", arg)
        if flag not in _TEXT_FLAGS and _has_keyword(value):
            texts += [value, *_named_queries(value)]
    return [text for text in texts if (" " in text or "(" in text) and _has_keyword(text)]


def _has_keyword(text: str) -> bool:
    """A quick test that spares most hooks the time to compile the patterns."""
    return any(map(text.lower().__contains__, _KEYWORDS))


def _named_queries(text: str) -> Iterator[str]:
    """The queries in a URL, a form or a JSON body."""
    for found in re.finditer(rf"(?:^|[?&])(?:{_QUERY_KEYS})==?([^&]+)", text):
        yield re.sub(r"\+|%20", " ", found[1])
    for found in re.finditer(rf'"(?:{_QUERY_KEYS})"\s*:\s*\[?\s*"((?:[^"\\]|\\.)*+)', text):
        yield found[1].replace("\\n", " ")


def has_statement(texts: list[str], pattern: str, *, backslash_escapes: bool = False) -> bool:
    """Whether one of the texts has a statement that starts with `pattern`."""
    if not (texts := list(filter(_has_keyword, texts))):
        return False
    not_code = _NOT_CODE.replace("ESCAPE", r"\\" if backslash_escapes else "")
    starts_so = re.compile(f"(?is){_CLIENT_COMMANDS}(?:{pattern})").match
    return any(any(map(starts_so, re.split(_SEPARATOR, re.sub(not_code, " ", text)))) for text in texts)
