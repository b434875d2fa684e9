# Every topic of an installation; its prefix goes in front of each name. A topic without
# `partitions` has as many as the installation was created with. `records` are named in schemas/.

execution-command:
  purpose: Everything that can change an execution
  key: execution id
  cleanup: delete
  retention: P7D
  records:
    [Start, Describe, Kill, Pause, Resume, Restart, Replay, ChangeTaskState, ChangeState, Unqueue, ForceRun,
     SetLabels, Delete, Revive, Continue, Wake, Overdue, SlotVerdict, JobStarted, JobPage, JobNote, JobEnded,
     JobLost, FetchPage, ChildEnded, Adopt, EvaluateTrigger, Copy, Purge, Forget, Recover, Sweep, Unpark, SkipApplied,
     CheckPlace, Migrate, EventVerdict, KeyVerdict]

execution-state-change:
  purpose: The public event, on every change of an execution's state and once more when it is over
  key: execution id
  cleanup: delete
  retention: P7D
  registered: true
  records: [StateChange]

execution-journal:
  purpose: The rows that each of the executor's transactions changed, for history
  key: the executor's partition
  cleanup: delete
  retention: P7D
  encoding: avro
  records: [Journal]

flow-command:
  purpose: Whatever is decided once for a flow - deploys, gates, schedules, preconditions, cursors, events
  key: tenant:namespace:flow, or the name of a gate or a mailbox
  cleanup: delete
  retention: P7D
  records:
    [Deploy, DeleteFlow, SteerTrigger, DescribeFlow, RequestSlot, ReleaseSlot, AdmitQueued, Tick, Unlock, Latch,
     SetSkip, ReadCursor, Advance, CloseRing, ForgetRing, NoteWait, TakePlace, FillPlace, WatchPlaces, DescribeGate,
     DescribePools, SetPool, DeletePool,
     SendEvent, DescribeMailbox, ClearMailbox, ListExpired, AwaitEvent, StopAwaiting, ReturnEvent, ExpireEvent,
     KeepExpired, ForgetRow, ClaimKey, FindKey, ClaimPositions, SteerPositions, AddHold, RemoveHold, DescribeHold,
     HoldTick, LetThrough]

catalog:
  purpose: Every revision of every flow, the settings, the holds and the skip list. Each process keeps a mirror of it
  key: tenant:namespace:flow@revision, configuration@time, hold:scope@version, switch:trigger@version, or skip:kind:name
  partitions: 1
  cleanup: compact
  records: [Revision, Configuration, Skipped, Held, Switched]

worker-job:
  purpose: Jobs and heartbeats, partitioned by worker group. A job's tombstone also cancels it
  key: execution.number@group, beat:worker, or cut:group
  cleanup: compact
  records: [Job, CutChain, Heartbeat, CheckWorker]

worker-inbox:
  purpose: Assignments, cancels, and the answers that a running job waits for
  key: worker id
  cleanup: delete
  retention: PT1H
  records: [Assign, Cancel, Cut, Page, Noted]

reply:
  purpose: Verdicts on requests
  key: the address of the process that asked
  cleanup: delete
  retention: PT1H
  records: [Reply]

task-log:
  purpose: Log lines. A worker's are written outside transactions, so one may come twice
  key: execution id
  cleanup: delete
  retention: P7D
  records: [LogLine]

dead-letter:
  purpose: What could not be read or processed, with its origin and the reason
  key: as it came
  partitions: 1
  cleanup: delete
  retention: P30D
  records: [DeadLetter, Retried]

audit:
  purpose: Who deployed, started, approved, killed, held or changed what, and who was refused
  key: tenant
  partitions: 1
  cleanup: delete
  retention: P366D
  records: [AuditEntry]

replica-report:
  purpose: What each replica says of itself every few seconds, for `headrace status`
  key: replica
  partitions: 1
  cleanup: delete
  retention: PT1H
  records: [Report]

layout:
  purpose: Each topic's first partition count; the storage, key and database in use; records to pass over
  key: topic, part:claim, or pass-over:topic:partition:offset
  partitions: 1
  cleanup: compact
  records: [Layout, Identity, PassOver]

executor-changelog:
  purpose: Live executions, their timers, and the index of those that have not started
  key: row key
  cleanup: compact
  rows: [Execution, Marker, TaskRun, Values, Booking, Note, Text, Link, Ticket, Agenda, Parked, Parking, Lane,
    Unstarted, Timer, Chores, Position]

state-change-changelog:
  purpose: How far the state-change agent has read
  key: row key
  cleanup: compact
  rows: [Timer, Position]

flow-changelog:
  purpose: Latest revisions, slot holders and queues, schedules, precondition windows, outside triggers' cursors
  key: row key
  cleanup: compact
  rows: [Deployed, Slots, Claim, Arrivals, Arrival, Nesting, Ticket, Schedule, Window, Cursor, Ring, Timer, Position,
    Mailbox, KeptEvent, Waiter, Remembered, Positions, HoldGate, HeldWork]

dispatcher-changelog:
  purpose: Waiting jobs, and each worker's slots and leases
  key: row key
  cleanup: compact
  rows: [Pool, Seat, Lane, Waiting, Ticket, Timer, Position]
