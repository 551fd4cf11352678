import msgspec
import pytest

from cortex.config.settings import Settings
from cortex.config.zones import compute_zones
from cortex.reflexes.policy import BuiltinRules
from cortex.types import Operation


@pytest.fixture
def policy_with(root):
    """Makes the policy of the test's project, from settings of the `reflexes` table."""

    def make(appetite="balanced", **reflexes):
        settings = msgspec.convert({"appetite": appetite, "reflexes": reflexes}, Settings)
        return BuiltinRules(compute_zones(str(root), settings, {}), settings)

    return make


@pytest.fixture
def policy(policy_with):
    return policy_with()


@pytest.fixture
def check(policy):
    """The verdict on a command. Nothing is run."""
    return lambda command, by=policy, **details: by.judge(Operation("shell", command=command, **details))
