"""Tell whether a command sends an HTTP request that deletes something, through whichever client."""

import re
from itertools import pairwise

from cortex.reflexes.shell.model import OPAQUE, Call

HTTP_CLIENTS = "curl|wget|http|https|xh"
_METHOD = r"(?i)(?:-\w*X[= ]?|-m |--?(?:method|request|http-?method|verb)[= ]|X-HTTP-Method(?:-Override)?: ?)DELETE$"
_LOCAL_HOST = r"(?:\w+://)?(?:[^/@]*@)?(?:localhost|127\.|0\.0\.0\.0|\[::1\]|:\d|/)"
# Data is kept even on localhost: Elasticsearch, CouchDB, Qdrant, InfluxDB, RabbitMQ, Solr, Meilisearch and the like.
_DATA_STORE = r"[^?]*:(?:9200|5984|6333|8086|15672|8983|7700|8108|8529|8500|8200)/(?!.*/_doc/)."
_VERBS = "delete|destroy|purge|drop|truncate|wipe|erase|terminate|flush|revoke"
# The last part of the path names the action, as in `/logs/_delete_by_query` and `chat.delete`.
_ACTION_IN_PATH = (
    rf"(?i)[^?]*[/:.](?:_|do|batch[_-]?|bulk[_-]?)?(?:{_VERBS})(?!d\b|down|box)(?:[_-]?[a-z]++){{0,2}}"
    r"(?:\.json)?/?(?:\?|$)"
)
_ACTION_IN_QUERY = rf"(?i)[?&](?:action|op|cmd|command)=(?:{_VERBS})"
# A GraphQL mutation that deletes, and the commands of Dgraph and Solr.
_DELETING_BODY = (
    r"\bmutation\b[^{]{0,300}+\{\s*+(?:\w++:\s*+)?\w{0,40}?(?:[dD]elete|[dD]estroy)"
    r'|"drop_all"\s*:\s*true|<delete>|"delete"\s*:\s*\{\s*"query'
)
_SIGNS_OF_POST = ("-d", "-F", "--data", "--form", "--json", "--post-data", "--field", "--raw-field")
# In `routes list --method DELETE`, the method is a filter.
_NO_REQUEST = r"(?:list|ls|logs?|tail|search|get|put|show|create|add|routes?)(?:$|[-:])"


def deletes(call: Call) -> bool:
    """Whether it sends DELETE, or asks for a deletion in another way. A server under development does not count."""
    if not any(map(" ".join(call.args).lower().__contains__, _VERBS.split("|"))):
        return False  # this spares most hooks the time to compile the patterns
    operands = [word for word in call.operands if " " not in word]
    urls = [word for word in operands if "/" in word or word.startswith(OPAQUE)]
    if call.name in HTTP_CLIENTS.split("|"):
        is_delete = _has_method(call) or (
            call.name not in ("curl", "wget") and "DELETE" in map(str.upper, operands[:3])
        )
        urls = urls or [word for word in operands if "." in word or ":" in word]
        return any(_is_lasting(url) and (is_delete or _asks_to_delete(call, url)) for url in urls)
    if not all(_is_lasting(url) for url in urls if "://" in url):
        return False
    if "api" in operands[:2] or call.name == "grpcurl":
        return _has_method(call) or "DELETE" in operands or any(_asks_to_delete(call, f"/{word}") for word in operands)
    if _has_method(call):
        return not any(re.match(_NO_REQUEST, word) for word in operands[:4])
    return bool(urls) and "DELETE" in operands[:3]


def _has_method(call: Call) -> bool:
    """Whether a flag or a header makes the method DELETE."""
    pairs = ((before, arg) for before, arg in pairwise(["", *call.args]) if arg[-6:].upper() == "DELETE")
    return any(re.match(_METHOD, arg) or re.match(_METHOD, f"{before} {arg}") for before, arg in pairs)


def _is_lasting(url: str) -> bool:
    return not re.match(_LOCAL_HOST, url) or bool(re.match(_DATA_STORE, url))


def _asks_to_delete(call: Call, url: str) -> bool:
    """Whether the URL or the body of a request with another method names a deletion."""
    is_post = call.name == "grpcurl" or any(
        arg.startswith(_SIGNS_OF_POST) or arg.upper().removeprefix("-X") in ("POST", "PUT") for arg in call.args
    )
    is_named = (is_post and re.match(_ACTION_IN_PATH, url)) or re.search(_ACTION_IN_QUERY, url)
    return bool(is_named) or any(re.search(_DELETING_BODY, arg) for arg in call.args if len(arg) > 12)
