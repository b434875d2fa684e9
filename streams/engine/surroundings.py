"""Everything that a rule may depend on besides its command."""

from dataclasses import dataclass

from streams.engine.catalog import Catalog
from streams.engine.effects import Rows, Settings


@dataclass(slots=True)
class Surroundings:
    rows: Rows
    now: int  # when the broker appended the command
    catalog: Catalog
    as_of: int  # the catalog offset that may be seen, and that effects are stamped with
    settings: Settings
    is_behind: bool = False  # with its input. This may decide when something is done, but never what
