import pytest

from cortex.config.settings import Monitor
from cortex.feedback.traces import Step, judged
from cortex.monitor.observations import observe


@pytest.fixture
def judge():
    def run(events, **settings):
        return list(judged([Step(observe(event, str)) for event in events], Monitor(**settings)))

    return run
