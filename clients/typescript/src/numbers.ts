/** Numbers as callers give them, and times as the protocol carries them. */

import type { Duration } from "./gen/google/protobuf/duration.js";

/** Also the longest time that a timer can wait. */
export const LARGEST_INT32 = 2 ** 31 - 1;
/** The range of a protobuf Duration: 10,000 years. */
const LONGEST_MS = 315_576_000_000_000;

export function wholeNumber(name: string, value: number, least: number, most: number): number {
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new RangeError(`${name} must be a whole number from ${least} to ${most}, not ${value}`);
  }
  return value;
}

/** Returns a delay within what the protocol can carry. A negative one counts as zero. */
export function clampDelay(ms: number): number {
  if (typeof ms !== "number" || Number.isNaN(ms)) {
    throw new TypeError("delayMs must be a number of milliseconds");
  }
  return Math.min(Math.max(ms, 0), LONGEST_MS);
}

export function toDuration(ms: number | undefined): Duration | undefined {
  if (ms === undefined) return undefined;
  return { seconds: BigInt(Math.floor(ms / 1000)), nanos: Math.floor((ms % 1000) * 1e6) };
}

/** Takes a Duration or a Timestamp. */
export function toMs(time: Duration | undefined): number {
  return time ? Number(time.seconds) * 1000 + Math.floor(time.nanos / 1e6) : 0;
}
