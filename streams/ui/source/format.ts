// Dates are in the browser's time zone, and written so that they line up and sort.

import type { Progress } from "./api/types";
import { isFinal } from "./states";

const localIso = (date: Date) => new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString();

export const dateText = (iso: string) => localIso(new Date(iso)).slice(0, 19).replace("T", " ");

export const clockText = (iso: string) => localIso(new Date(iso)).slice(11, 23);

/** The date as a datetime-local field takes it. */
export const fieldDate = (iso: string) =>
  Number.isNaN(Date.parse(iso)) ? "" : localIso(new Date(iso)).slice(0, 19);

export const isoDate = (field: string) => (field ? new Date(field).toISOString() : "");

/** The server's own sentences have their dates in UTC. */
export const withLocalDates = (text: string) =>
  text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (iso) =>
    Number.isNaN(Date.parse(iso)) ? iso : dateText(iso),
  );

// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours start with one
export const uncoloured = (text: string) => text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "");

export const numberText = (count: number) => count.toLocaleString("en");

export const counted = (count: number, noun: string) =>
  `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;

export const shortType = (type: string) => type.slice(type.lastIndexOf(".") + 1);

export function durationText(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${(Math.floor(ms / 100) / 10).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 86_400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86_400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

/** A pause has an `endDate` too, but its time runs on. */
export const endOf = (progress: Progress, now: number) =>
  isFinal(progress.current) && progress.endDate ? Date.parse(progress.endDate) : now;

export const elapsedText = (progress: Progress, now: number) =>
  durationText(endOf(progress, now) - Date.parse(progress.startDate));

/** A character for each byte of the text's UTF-8, as a header needs it. */
export const utf8Bytes = (text: string) => String.fromCharCode(...new TextEncoder().encode(text));

/** A field turns every line end into LF. The lines before and after an edit get their own ends back. */
export function withLineEndsOf(original: string, edited: string) {
  const linesOf = (text: string): string[] => text.match(/[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+/g) ?? [];
  const [old, lines] = [linesOf(original), linesOf(edited)];
  const isSame = (at: number) => old.at(at)?.replace(/\r\n?/, "\n") === lines.at(at);
  const most = Math.min(old.length, lines.length);
  let [head, tail] = [0, 0];
  while (head < most && isSame(head)) head++;
  while (head + tail < most && isSame(-1 - tail)) tail++;
  const middle = lines.slice(head, lines.length - tail).join("");
  const ended = original.includes("\r\n") ? middle.replace(/\r?\n/g, "\r\n") : middle;
  return [...old.slice(0, head), ended, ...old.slice(old.length - tail)].join("");
}
