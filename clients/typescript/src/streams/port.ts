/**
 * What the two threads say to each other, on a port for each subscription.
 *
 * Handlers run on the program's thread. The rest of this folder runs on a thread of the SDK's, so
 * that a handler which blocks the event loop stops neither heartbeats nor reattaching. What waits
 * on a port is bounded by the worker's limit, since a slot is freed only by a `finish`.
 */

import type { MessagePort } from "node:worker_threads";

import type { Endpoint } from "../endpoint.js";
import type { Open } from "../gen/ackgate/v1/worker.js";
import type { Logger } from "../logger.js";
import type { Verdict } from "../verdicts.js";

export type State = "connecting" | "ready" | "draining" | "stopped";

export type Opening = Omit<Open, "heldLeases"> & { maxInFlight: number };

export interface ThreadData {
  endpoint: Endpoint;
  subscriptions: { opening: Opening; port: MessagePort }[];
}

/** From the handlers' thread. */
export type Command =
  // Once for each lease that was delivered, cancelled or not. Those with no verdict are acks.
  | { kind: "finish"; leases: string[]; verdicts: Map<string, Verdict> }
  | { kind: "progress"; leases: string[] }
  | { kind: "drain" }
  | { kind: "handBack" }
  | { kind: "abort" };

/** To the handlers' thread. */
export type Report =
  // An encoded `WorkResponse`: bytes move between threads for much less than objects do.
  | { kind: "deliveries"; frame: Uint8Array }
  | { kind: "cancel"; leases: string[]; why: string }
  | { kind: "connecting" }
  | { kind: "ready"; limit: number }
  | { kind: "log"; level: keyof Logger; line: string }
  | { kind: "stopped"; refusal: Ending | undefined };

/** How a stream ended. `code` is the name of a gRPC status. */
export interface Ending {
  code: string;
  reason: string;
}
