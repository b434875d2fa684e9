from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.engine import MemoryEngine


@pytest.fixture
def make_engine(tmp_path):
    numbers = count()
    with ExitStack() as engines:
        yield lambda **settings: engines.enter_context(
            MemoryEngine(tmp_path / str(next(numbers)), **settings)
        )


@pytest.fixture
def engine(make_engine):
    engine = make_engine()
    yield engine
    assert engine.dead_letters() == []
