"""The functions, which are declared as filters are. `render` and `renderOnce` are in `templates.py`."""

from streams.pebble.functions import calendar, general, outside  # noqa: F401
from streams.pebble.signatures import FUNCTIONS as FUNCTIONS
