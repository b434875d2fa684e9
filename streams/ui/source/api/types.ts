// What the page reads of the API's answers. /openapi.json has them whole.

import type { FlowName } from "../address";
import type { State } from "../states";

export interface Session {
  actor: string | null;
  tenant: string | null;
  writes: boolean;
}

export interface Page<T> {
  results: T[];
  total: number;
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
  id: string;
  taskId: string;
  state: Progress;
  outputs: Record<string, unknown> | null;
  parentTaskRunId?: string;
  value?: string;
  attempts?: { state: Progress; workerId?: string; logFile?: string }[];
  error?: string;
}

export interface Execution extends FlowName {
  id: string;
  flowRevision: number;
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
}

export interface Why {
  waits: { kind: string; message: string; executionId?: string }[];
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
  triggers?: { id: string; type: string; cron?: string; disabled?: boolean }[];
}

export interface Revision extends Flow {
  source: string;
}

export interface Input {
  id: string;
  type: string;
  required: boolean;
  defaults: unknown;
  prefill?: unknown;
  displayName?: string;
  description?: string;
  values?: string[];
  allowCustomValue?: boolean;
  autoSelectFirst?: boolean;
  allowedFileExtensions?: string[];
  dependsOn?: { condition?: string };
}

export interface Outline {
  inputs: Input[];
  nodes: { id: string; type: string; parent?: string; onResume?: Input[] }[];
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
}

export interface TriggerState extends FlowName {
  triggerId: string;
  disabled: boolean;
  nextExecutionDate?: string;
  executionId?: string;
  error?: string;
  backfill?: { currentDate?: string; paused?: boolean };
}

export interface Cluster {
  problems: string[];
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
  retried: string[];
}
