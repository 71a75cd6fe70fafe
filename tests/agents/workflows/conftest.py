import pytest

from covey import Runtime


@pytest.fixture
async def rt(monkeypatch):
    """A function with several tasks is given less time before its run waits, which only makes the tests quicker."""
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 0.05)
    async with Runtime() as runtime:
        yield runtime
