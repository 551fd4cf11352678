"""Tell whether a command sends an HTTP request that deletes something, through whichever client."""

import re

from cortex.reflexes.shell.model import OPAQUE, Call

HTTP_CLIENTS = "curl|wget|http|https|xh"
_METHOD = (
    r"(?i)(?:-X=?|--?(?:method|request|http-?method|verb)[= ]|-[Xm] |-\w+X ?|X-HTTP-Method(?:-Override)?: ?)DELETE$"
)
_LOCAL_HOST = r"(?:\w+://)?(?:[^/@]*@)?(?:localhost|127\.|0\.0\.0\.0|\[::1\]|:\d|/)"
# Data is kept even on localhost: Elasticsearch, CouchDB, Qdrant, InfluxDB, RabbitMQ, Solr, Meilisearch and the like.
_DATA_STORE = r"[^?]*:(?:9200|5984|6333|8086|15672|8983|7700|8108|8529|8500|8200|9090|8083)/(?!.*/_doc/)."
_VERBS = "delete|destroy|purge|drop|truncate|wipe|terminate|flush|revoke"
# The path's last part, or a parameter, names the action.
_ACTION = (
    rf"(?i)[^?]*[/:.](?:_|do|batch[_-]?|bulk[_-]?)?(?:{_VERBS})(?:[_-]?(?:by[_-]query|all|cache|series|[a-z]+(?<!ed)))?"
    rf"(?:\.json)?/?(?:\?|$)|.*[?&](?:action|op|cmd|command)=(?:{_VERBS})"
)
_BODY_FLAGS = (
    "-d",
    "-F",
    "--data",
    "--data-raw",
    "--data-binary",
    "--data-urlencode",
    "--json",
    "--form",
    "--post-data",
)


def deletes(call: Call) -> bool:
    """Whether it sends DELETE, or asks for a deletion with another method, and not just to a server under development."""
    is_http_client = call.name in HTTP_CLIENTS.split("|")
    words = [*call.args, *map(" ".join, zip(call.args, call.args[1:], strict=False))]
    is_delete = any(re.match(_METHOD, word) for word in words if word[-6:].upper() == "DELETE")
    operands = [word for at, word in enumerate(call.operands) if at not in call.options.doubtful or " " not in word]
    urls = [word for word in operands if "/" in word or word.startswith(OPAQUE)]
    if is_http_client:
        is_delete |= call.name not in ("curl", "wget") and "DELETE" in (word.upper() for word in operands[:3])
        urls = urls or [word for word in operands if "." in word or ":" in word]
        has_body = call.has(*_BODY_FLAGS) or not {"POST", "PUT", "-XPOST", "-XPUT"}.isdisjoint(call.args)
        return any(
            (is_delete or _has_deleting_body(call) or ((has_body or "?" in url) and re.match(_ACTION, url)))
            and (not re.match(_LOCAL_HOST, url) or re.match(_DATA_STORE, url))
            for url in urls
        )
    if any("://" in url and re.match(_LOCAL_HOST, url) and not re.match(_DATA_STORE, url) for url in urls):
        return False
    if "api" in operands[:2] or call.name == "grpcurl":
        is_delete |= _has_deleting_body(call) or any(re.match(_ACTION, f"/{word}") for word in operands[-1:])
        return is_delete or "DELETE" in operands
    return (is_delete and _is_request(call)) or any(word == "DELETE" for word in operands[:3] if urls)


def _is_request(call: Call) -> bool:
    """In `routes list --method DELETE`, the method is a filter."""
    filtering = ("list", "ls", "logs", "log", "tail", "search", "get", "show", "create", "add", "routes", "route:list")
    return not any(word in filtering or word.startswith(("get-", "put-", "list-")) for word in call.operands[:4])


def _has_deleting_body(call: Call) -> bool:
    """A GraphQL mutation that deletes, or the `delete` or `drop_all` of a search engine or graph database."""
    pattern = r'\bmutation\b[^{]*\{\s*+(?:\w+:\s*)?\w*?(?:[dD]elete|[dD]estroy)|"drop_all"\s*:\s*true|<delete>|"delete"\s*:\s*\{\s*"query'
    return any(re.search(pattern, arg) for arg in call.args if len(arg) > 12)
