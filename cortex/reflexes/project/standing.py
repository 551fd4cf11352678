"""What a reflex may do without the user's word, and whether it has that word."""

from collections.abc import Mapping

from cortex.config.settings import Settings
from cortex.reflexes.project.discovery import Found, Reflex
from cortex_sdk.kernel import landlock_version


def is_confined(settings: Settings) -> bool:
    return settings.confinement == "on" and landlock_version() > 0


def is_trusted(reflex: Reflex, found: Found, trusted: Mapping[str, str]) -> bool:
    return reflex.path in trusted and trusted[reflex.path] == found.fingerprint(reflex)


def needs(reflex: Reflex, settings: Settings) -> list[str]:
    """What it needs trust for."""
    return reflex.capabilities.needing_trust if is_confined(settings) else ["runs unconfined"]
