from tests.support.watching import (
    engine,  # noqa: F401
    topic,  # noqa: F401
)
