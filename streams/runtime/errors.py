"""The runtime's errors, one for each way in which the loop responds."""


class SetupError(Exception):
    """The installation cannot run until an operator acts. The message says how."""


class TooNew(SetupError):
    """A record is of a later release's format. A reader that must see every record waits at it."""


class Unavailable(Exception):
    """The broker did not answer. Nothing is lost; try again."""


class Aborted(Unavailable):
    """The transaction certainly did not commit."""


class Rejected(Aborted):
    """The transaction holds a record that its topic will never take."""


class InDoubt(Unavailable):
    """The transaction may have committed; only the changelog can tell."""


class Blocked(Unavailable):
    """A record cannot be processed yet, and nothing has been done about it. Only its partition waits."""


class StoreError(Exception):
    """The local store cannot be read or written."""


class StoreCorrupt(StoreError):
    """The local store is damaged. Its changelog can restore it."""


class Unreadable(Exception):
    """A record is not what its topic carries."""


class TooLarge(Exception):
    """A record is larger than a broker accepts."""


class Unwritable(Exception):
    """A user's topic will not take a record. The message says why."""
