"""The context of a rule: everything that it may depend on besides its command."""

from dataclasses import dataclass

from streams.engine.catalog import Catalog
from streams.engine.effects import Rows, Settings
from streams.engine.levels import FIRST_LEVEL
from streams.engine.records.flows import Revision
from streams.flow.loading.dialects import Dialects
from streams.flow.loading.loader import load_flow
from streams.flow.model import Flow
from streams.pebble import Dialect


@dataclass(slots=True)
class RuleContext:
    rows: Rows
    now: int  # When the broker appended the command.
    catalog: Catalog
    as_of: int  # The catalog offset that may be seen. A step raises it to what its execution has seen before.
    own_settings: Settings  # This process's settings, which hold until the catalog has any.
    is_behind: bool = False  # Whether input is piling up. This may decide when something is done, never what.
    offset: int = 0  # The command's offset.
    shows_followers: bool = False  # Each task of a chain gets a Job, for one who watches and sends none.

    @property
    def settings(self) -> Settings:
        return self.catalog.settings(self.as_of) or self.own_settings

    @property
    def is_first_level(self) -> bool:
        """Whether a replica of the first release may be running, or wrote the log that is being replayed."""
        return self.settings.level == FIRST_LEVEL

    def compile(self, revision: Revision) -> Flow:
        return self.catalog.compile(revision, self.as_of)

    def compile_new(self, source: str, given: Dialect | None = None) -> Flow:
        """Compiles a source that is being deployed, and so chooses its dialect."""
        settings = self.settings
        dialect: Dialect | Dialects = "1.3" if self.is_first_level else given or settings.dialects
        return load_flow(source, defaults=settings.plugin_defaults, dialect=dialect)
