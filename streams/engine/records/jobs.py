"""The records between the executor, the dispatcher and the workers, and the dispatcher's rows."""

from typing import Annotated, Any

from msgspec import Meta, field

from streams.engine.records.base import Message, Part, Row
from streams.engine.records.commands import ExecutionId
from streams.pebble import Dialect

DEFAULT_GROUP = "default"
EMIT = "headrace.Emit"  # The executor does the jobs of this plugin itself.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,149}\Z"

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]


def job_id(execution_id: str, number: int, group: str) -> str:
    """A tombstone has nothing but its key, so the id names the group as well."""
    return f"{execution_id}.{number}@{group}"


def parse_job_id(text: str) -> tuple[str, int, str]:
    name, _, group = text.partition("@")
    execution_id, _, number = name.partition(".")
    return execution_id, int(number), group


class Gap(Part, kw_only=True):
    """A place under `outputs` that the worker fills, with the wanted parts of an earlier run's outputs."""

    place: list[str]
    source: int
    wanted: Any = None


class Follower(Part, kw_only=True):
    """A task run that will follow from the plain success of those before it in a chain."""

    number: int
    path: str
    variables: dict[str, Any] = {}
    gaps: list[Gap] = []

    @property
    def position(self) -> str:
        return position_of(self.number, self.path)

    @property
    def task_id(self) -> str:
        return task_id_in(self.path)


def position_of(run_number: int, path: str) -> str:
    return f"{run_number}{path}"


def task_id_in(path: str) -> str:
    return path.rpartition("/")[2].rpartition(":")[2]


class Job(Message, kw_only=True):
    """A task to run (`plugin`), or a question that the executor cannot answer by itself (`question`)."""

    execution_id: ExecutionId
    number: int
    group: Name
    tenant: str
    namespace: str
    flow_id: str
    revision: int
    catalog: int
    task_id: str = ""
    task_run_id: str = ""
    attempt: int = 0
    plugin: str | None = None
    properties: dict[str, Any] = {}
    question: str | None = None
    argument: Any = None  # The question's argument. For a task, the properties that are not templates.
    variables: Any = None
    pages: int = 0  # How many pages to fetch, if the properties, argument and variables did not fit.
    timeout: str | None = None
    log_level: str = "TRACE"
    log_to_file: bool = False
    worker: Name | None = None  # The only worker that may run it.
    directory: str | None = None
    at: int = 0  # When it was booked.
    trace: str | None = None
    named_files: list[str] = []  # The URIs, or their beginnings, that the flow itself names.
    idempotency_key: str | None = None  # By default it is made of the task run's id and the attempt.
    at_most_once: bool = False
    note: Any = None  # What an earlier delivery left.
    ran_for: int = 0  # How much of the timeout the work of earlier deliveries has used.
    priority: int = 0
    followers: list[Follower] = []
    dialect: Dialect = "1.3"
    position: str = ""  # A worker sets this in the job that it makes of a follower.

    @property
    def key(self) -> str:
        return job_id(self.execution_id, self.number, self.group)

    @property
    def route(self) -> str:
        return self.group


class CutChain(Message, kw_only=True):
    """The job's worker is to begin no more of its followers."""

    job_id: str
    group: Name

    @property
    def key(self) -> str:
        return f"cut:{self.group}"  # The executor copes with a cut that is lost, so one key serves all.

    @property
    def route(self) -> str:
        return self.group


class WorkerNews(Message, kw_only=True):
    worker: Name
    group: Name

    @property
    def route(self) -> str:
        return self.group


class Heartbeat(WorkerNews, kw_only=True):
    """A worker's whole condition. If compaction drops an earlier beat, that costs only needless JobLosts."""

    slots: int
    received: int  # The serial of the last assignment that it has read.
    spare: int = 0  # How many jobs may wait there, beyond its slots.
    running: list[str] = []
    ended: list[str] | None = None  # The jobs answered since the last beat. The first release did not say.
    leaving: bool = False

    @property
    def key(self) -> str:
        return f"beat:{self.worker}"


class CheckWorker(WorkerNews, kw_only=True):
    due: int

    @property
    def key(self) -> str:
        return f"check:{self.worker}"


class ToWorker(Message, kw_only=True):
    worker: str

    @property
    def key(self) -> str:
        return self.worker


class Assign(ToWorker, kw_only=True):
    serial: int
    job: Job


class Cancel(ToWorker, kw_only=True):
    job_id: str
    let_go: bool = False  # The job is another worker's now, so work that lasts is to be left running.


class Cut(ToWorker, kw_only=True):
    job_id: str


class Noted(ToWorker, kw_only=True):
    job_id: str
    number: int
    position: str = ""


class Page(ToWorker, kw_only=True):
    job_id: str
    number: int = field(name="page")
    text: str


class Queue(Part, kw_only=True):
    """The ends of a line of rows. Places only rise, so the oldest is found without passing the departed."""

    first: int = 0
    next: int = 0
    size: int = 0


class Ranks(Part, kw_only=True):
    """The queues that stand beside a plain one, for the priorities other than 0."""

    queues: dict[str, Queue] = {}
    served: int = 0


class Pool(Row, kw_only=True):
    """A worker group."""

    free: dict[str, int] = {}  # The free slots of each worker, and the room in its queue.
    spare: dict[str, int] = {}  # The length of that queue.
    heard_at: dict[str, int] = {}
    serial: int = 0
    turns: Queue = field(default_factory=Queue)  # The flows that have jobs waiting.
    ranks: Ranks | None = None


class WorkerState(Row, tag="Seat", kw_only=True):
    """A live worker."""

    slots: int
    beat_at: int
    check_at: int = 0
    leases: dict[str, int] = {}  # The serial of each job's assignment.
    flows: dict[str, list[int]] = {}  # The same serials, by the job's flow.


class Lane(Row, kw_only=True):
    """The waiting jobs of one flow, or those that only one worker may run."""

    jobs: Queue = field(default_factory=Queue)
    sequels: Queue = field(default_factory=Queue)  # The jobs that are not their execution's first.

    @property
    def size(self) -> int:
        return self.jobs.size + self.sequels.size


class Waiting(Row, kw_only=True):
    job: Job


class JobPlace(Row, tag="Ticket", kw_only=True):
    """Where a waiting job stands. Other rows that only name something share its tag and its schema."""

    lane: str = field(name="name")
    place: int = 0
    is_sequel: bool = False


class Turn(Row, tag="Ticket", kw_only=True):
    """A flow's place in a round robin."""

    flow: str = field(name="name")
