import { signal } from "@preact/signals";

const tick = signal(0);
setInterval(() => tick.value++, 1000);

/** The time. While `isRunning`, the component that asks is drawn again each second. */
export function now(isRunning: boolean): number {
  if (isRunning) tick.value;
  return Date.now();
}
