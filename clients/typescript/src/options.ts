/** A worker's settings: their defaults and limits, and the `Open` that they become. */

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";

import type { ConnectionOptions } from "./endpoint.js";
import type { Logger } from "./logger.js";
import { LARGEST_INT32, toDuration, wholeNumber } from "./numbers.js";
import type { Opening, State } from "./streams/port.js";

const HOUR_MS = 3_600_000;

export interface WorkerOptions extends ConnectionOptions {
  /** Shown in status and stored with failures. By default `HOST:PID`. */
  name?: string | undefined;
  /** Each side gives the other up after three silent intervals. By default 5 s. */
  heartbeatIntervalMs?: number | undefined;
  /**
   * How long the gateway keeps this worker's leases after a stream breaks. By default 10 s.
   * With zero they go to other workers at once, and their handlers are cancelled.
   */
  reattachGraceMs?: number | undefined;
  /** How long running handlers have to finish once the worker is stopped. By default 20 s. */
  drainTimeoutMs?: number | undefined;
  /** The largest frame, and so the largest message, that this worker takes. By default 16 MiB. */
  maxFrameBytes?: number | undefined;
  /** By default, warnings and errors go to standard error. */
  logger?: Logger | undefined;
  /** Called after each change of `Worker.state`. */
  onStateChange?: ((subscription: string, state: State) => void) | undefined;
}

export interface HandlerOptions {
  /** How many calls run at once, counting cancelled ones that have yet to end. By default 1. */
  concurrency?: number | undefined;
  /** Stored with failures, so that those of one release can be found. */
  handlerVersion?: string | undefined;
  /** Payload bytes held at once. One message is always allowed. By default 64 MiB. */
  maxInFlightBytes?: number | undefined;
}

export interface BatchOptions extends HandlerOptions {
  /** The most messages in a batch. By default 100. */
  size?: number | undefined;
  /** How long a batch that could start waits to fill. By default 100 ms. */
  maxWaitMs?: number | undefined;
}

export interface RunOptions {
  /** Stops the worker when it aborts. SIGTERM and SIGINT are then left to the program. */
  signal?: AbortSignal | undefined;
}

/** The part of `Open` that all of a worker's subscriptions share. */
export function workerOpening(options: WorkerOptions) {
  const { name = `${hostname()}:${process.pid}`, maxFrameBytes = 16 << 20 } = options;
  const { heartbeatIntervalMs = 5000, reattachGraceMs = 10_000 } = options;
  wholeNumber("heartbeatIntervalMs", heartbeatIntervalMs, 1, HOUR_MS);
  wholeNumber("reattachGraceMs", reattachGraceMs, 0, LARGEST_INT32);
  return {
    workerId: randomUUID(),
    workerName: name,
    maxFrameBytes: wholeNumber("maxFrameBytes", maxFrameBytes, 1, LARGEST_INT32),
    heartbeatInterval: toDuration(heartbeatIntervalMs),
    reattachGrace: toDuration(reattachGraceMs || undefined),
    wantReceipts: true,
    wantLimitReceipts: true,
  } satisfies Partial<Opening>;
}

/** The rest of `Open`, for a handler that takes `size` messages to a call. */
export function handlerOpening(subscription: string, options: HandlerOptions, size: number) {
  if (typeof subscription !== "string" || !subscription) {
    throw new TypeError('name the subscription, as in worker.handle("billing", charge)');
  }
  const { concurrency = 1, handlerVersion = "", maxInFlightBytes = 64 << 20 } = options;
  wholeNumber("concurrency", concurrency, 1, Math.floor(LARGEST_INT32 / size));
  wholeNumber("maxInFlightBytes", maxInFlightBytes, 1, Number.MAX_SAFE_INTEGER);
  return {
    subscription,
    maxInFlight: concurrency * size,
    handlerVersion,
    maxInFlightBytes: BigInt(maxInFlightBytes),
  } satisfies Partial<Opening>;
}
