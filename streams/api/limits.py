"""The sizes and waits past which a request is refused. `docs/reference/api.md` states them."""

BODY_BYTES_MAX = 16 * 2**20  # the limit of a body, and of one text input
UPLOAD_BYTES_MAX = 2**30  # the limit of a multipart body, and of what a ZIP unpacks to
FORM_TEXT_BYTES_MAX = 4 * BODY_BYTES_MAX  # of all the parts that are not files, which stay in memory
HEAD_BYTES_MAX = 2**18  # of a request's first line and headers
PARTS_MAX = 1000
JSON_DEPTH_MAX = 100
PAGE_SIZE_MAX = 1000
BULK_MAX = 10_000  # executions in one bulk action, or files in one ZIP

REPLY_SECONDS = 20.0  # Another replica needs this long to take over a dead one's partitions.
HISTORY_SECONDS = 10.0  # for one query
HISTORY_LAG_SECONDS = 5.0  # for history to reach a step that the executor has taken
