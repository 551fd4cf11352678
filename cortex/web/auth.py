"""What opens the pages and the API. It is kept in memory only, since a confined command can read any file."""

import hashlib
import hmac
import os
import secrets
from collections.abc import Iterable, MutableMapping

VARIABLES = ("CORTEX_WEB_TOKEN", "REFLEX_WEB_TOKEN")


class Keys:
    def __init__(self, environ: MutableMapping[str, str]) -> None:
        """Takes the tokens out of `environ`, so that no setting and no agent can pass them on to a command."""
        self._tokens = [token for name in VARIABLES if (token := environ.pop(name, "").strip())]
        # Browsers store this one instead of the user's token, and it ends with the process.
        self.session = secrets.token_urlsafe(32)

    @property
    def has_token(self) -> bool:
        return bool(self._tokens)

    def accept(self, offered: bytes) -> bool:
        return is_among(offered, [self.session, *self._tokens])


def is_among(offered: bytes, known: Iterable[str]) -> bool:
    """In constant time. Digests are compared, so that not even the length shows."""
    digest = hashlib.sha256(offered).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(os.fsencode(one)).digest()) for one in known) > 0
