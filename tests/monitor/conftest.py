import pytest

from cortex.coach.replaying import Step, judged
from cortex.config.settings import Monitor
from cortex.monitor.observing import observe


@pytest.fixture
def judge():
    def run(events, **settings):
        return list(judged([Step(observe(event, str)) for event in events], Monitor(**settings)))

    return run
