// The fields that the page reads from the API's answers. /openapi.json has them all.

import type { FlowName } from "../address";
import type { State } from "../states";

export type Role = "viewer" | "approver" | "operator" | "author" | "admin";

export interface Session {
  actor: string | null;
  groups: string[];
  grants: { role: Role; tenant?: string; namespace?: string }[];
}

export interface Approval {
  users?: string[];
  groups?: string[];
  excluded?: string;
  needed?: number;
  given?: string[];
}

export interface Page<T> {
  results: T[];
  total: number;
  totalIsEstimate?: boolean;
}

export interface Label {
  key: string;
  value: string;
}

export interface Progress {
  current: State;
  histories: { state: State; date: string }[];
  startDate: string;
  endDate?: string;
}

export interface TaskRun {
  approval?: Approval;
  id: string;
  taskId: string;
  state: Progress;
  outputs: Record<string, unknown> | null;
  parentTaskRunId?: string;
  value?: string;
  attempts?: { state: Progress; workerId?: string; logFile?: string }[];
  deliveries?: number;
  redeliveries?: Redelivery[];
  error?: string;
}

export interface Redelivery {
  date: string;
  workerId: string;
  cause: string;
  attaches?: boolean;
}

export interface Execution extends FlowName {
  id: string;
  flowRevision: number;
  metadata: { attemptNumber: number };
  state: Progress;
  labels: Label[];
  taskRunList?: TaskRun[];
  inputs?: Record<string, unknown>;
  outputs?: Record<string, unknown>;
  trigger?: { id: string; type: string; variables?: Record<string, unknown> };
  parentId?: string;
  reason?: string;
  actor?: string;
  truncated?: boolean;
  priority?: number;
  keys?: Record<string, string>;
  supersededBy?: string;
}

export interface Why {
  state: State;
  waits: {
    kind: string;
    message: string;
    taskId?: string;
    executionId?: string;
    word?: string;
    event?: string;
    key?: string;
    pool?: string;
  }[];
  causes?: Cause[];
}

export interface ExpiredEvents {
  results: {
    name: string;
    key: string;
    eventId: string | null;
    body: unknown;
    date: string;
    expiryDate: string;
  }[];
  next: string | null;
}

export interface Cause extends FlowName {
  executionId: string;
  state: State;
  taskId?: string;
  taskRunId?: string;
  values?: string[];
  error?: string;
}

export interface Period {
  start: string;
  counts: Partial<Record<State, number>>;
}

export interface LogLine {
  taskId?: string;
  timestamp: string;
  level: string;
  message: string;
}

export interface Flow {
  id: string;
  namespace: string;
  revision: number;
  updated: string;
  disabled: boolean;
  description?: string;
  labels?: Label[];
  triggers?: { id: string; type: string; cron?: string; timezone?: string }[];
  concurrency?: Gate;
  rate?: Gate;
  debounce?: Gate;
  pool?: string;
}

/** A limit, a rate or a debounce, as the flow has it. */
export interface Gate {
  key?: string;
}

export interface Revision extends Flow {
  source: string;
  dialect: string;
}

export interface Input {
  id: string;
  type: string;
  required: boolean;
  defaults: unknown;
  /** The default or the prefill, as exact text. */
  suggested: string;
  displayName?: string;
  description?: string;
  /** The FORM that it is in. */
  form?: { id: string; displayName?: string; description?: string };
  values?: string[];
  valueLabels?: Record<string, string>;
  allowCustomValue?: boolean;
  autoSelectFirst?: boolean;
  allowedFileExtensions?: string[];
  dependsOn?: { condition?: string };
}

export interface Outline {
  revision: number;
  inputs: Input[];
  nodes: { id: string; type: string; parent?: string; description?: string; onResume?: Input[] }[];
  edges: { source: string; target: string; label?: string }[];
}

export interface Validation {
  constraints?: string;
  warnings: string[];
}

export interface Slots {
  limit: number;
  holders: string[];
  queued: number;
  nextInLine: string[];
  taken: number;
  per?: string;
  opensAt?: string;
}

export interface Pool extends Slots {
  name: string;
}

export interface BusyKeys {
  results: { word: string; key: string; executionId: string; started: number; waiting: number }[];
  complete: boolean;
}

export interface TriggerState extends FlowName {
  triggerId: string;
  disabled: boolean;
  disabledIn?: "flow" | "trigger";
  nextExecutionDate?: string;
  nextEvaluationDate?: string;
  conditional?: boolean;
  executionId?: string;
  error?: string;
  backfill?: { currentDate?: string; paused?: boolean; number: number; priority?: number };
  backfills?: number;
  lag?: number;
  steerings?: number;
  reprocess?: {
    state: "RUNNING" | "DONE" | "CANCELLED";
    startDate: string;
    total: number;
    left: number;
    lost: number;
    started: number;
  };
}

export interface PartitionRange {
  topic: string;
  partition: number;
  start: number | null;
  end: number;
}

export interface Ticks {
  timezone: string;
  first: string[];
  last: string | null;
  count: number;
  complete: boolean;
}

export interface Hold extends Partial<FlowName> {
  id: string;
  /** A hold on everything has none. */
  tenant?: string;
  reason: string;
  drains: boolean;
  date: string;
  actor?: string;
  /** It has been released, and lets so many through. */
  perSecond?: number;
  queued?: number;
  busy?: number;
  quiet: boolean;
}

export interface Cluster {
  problems: string[];
  asOf: string;
  ageSeconds: number;
  stale: boolean;
  workerGroupsKnown: boolean;
  replicas: { name: string; roles: string[]; version: string; state: string; started: string }[];
  agents: {
    name: string;
    topic: string;
    lag: number;
    oldestUnreadSeconds: number;
    partitions: { replica: string | null }[];
  }[];
  workerGroups: { name: string; waiting: number; slots: number; busy: number; workers: { id: string }[] }[];
}

export interface Letter {
  number: number;
  date: string;
  topic: string;
  reason: string;
  key: string | null;
  value: string | null;
  truncated: boolean;
  shortened: boolean;
  retried: string[];
}
