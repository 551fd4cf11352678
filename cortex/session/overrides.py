"""What a saved agent adds to its project's settings, for its own session only."""

import json
import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from cortex.config.settings import Appetite, Settings
from cortex.util.masking import MASK

_SHORTEST_SECRET = 4  # masking a shorter one would garble all text


class SessionOverrides(NamedTuple):
    appetite: Appetite | None = None
    secrets: tuple[str, ...] = ()  # variables that commands get, and that records never show

    def applied(self, settings: Settings) -> Settings:
        shell = replace(settings.shell, pass_env=(*settings.shell.pass_env, *self.secrets))
        return replace(settings, appetite=self.appetite or settings.appetite, shell=shell)

    def hide(self, text: str) -> str:
        """Mask the secrets' values, whatever they look like, also where a string literal has escaped them."""
        values = [value for name in self.secrets if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET]
        forms = {form for value in values for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1])}
        if found := sorted((form for form in forms if form in text), key=len, reverse=True):
            return re.sub("|".join(map(re.escape, (MASK, *found))), MASK, text)
        return text
