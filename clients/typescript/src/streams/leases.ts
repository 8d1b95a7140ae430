/**
 * What a worker holds of one subscription, and what it has yet to tell the gateway.
 * This state outlives streams, and does no I/O.
 */

import { DeferScope, type Outcome, type Progress } from "../gen/ackgate/v1/worker.js";
import { toDuration } from "../numbers.js";
import { HAND_BACK, type Verdict } from "../verdicts.js";

/** With reasons of 1 KiB, this many outcomes stay well below the gateway's 4 MiB for a frame. */
const MAX_PER_FRAME = 2000;
const NO_FIELDS = {};
const SCOPES = new Map<string | undefined, DeferScope>([
  ["tenant", DeferScope.DEFER_SCOPE_TENANT],
  ["subscription", DeferScope.DEFER_SCOPE_SUBSCRIPTION],
]);

export class Leases {
  draining = false;
  readonly #capacity: number;

  // Each unfinished handler's lease is in exactly one of these three.
  readonly #live = new Set<string>();
  /** Revoked, but the gateway keeps the slot until it gets an outcome. */
  readonly #timedOut = new Set<string>();
  /** Unknown to the gateway, so the slot is kept by lowering the limit. */
  readonly #orphans = new Set<string>();

  readonly #progress = new Set<string>();
  #unsent = new Map<string, Verdict>();
  #unrecorded = new Map<string, Verdict>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** How many deliveries the gateway may have out with this worker. */
  get limit(): number {
    return this.draining ? 0 : Math.max(0, this.#capacity - this.#orphans.size);
  }

  /** How many leases have a handler whose verdict will count. */
  get live(): number {
    return this.#live.size;
  }

  /** How many leases still need the gateway. */
  get held(): number {
    return this.#live.size + this.#unrecorded.size;
  }

  /** Takes a delivery. While draining, it is handed back instead. */
  accept(lease: string): void {
    if (this.draining) this.#answer(lease, HAND_BACK);
    else this.#live.add(lease);
  }

  progress(lease: string): void {
    if (this.#live.has(lease)) this.#progress.add(lease);
  }

  finish(lease: string, verdict: Verdict): void {
    if (this.#live.delete(lease)) this.#answer(lease, verdict);
    else if (this.#timedOut.delete(lease)) this.#unsent.set(lease, HAND_BACK);
    else this.#orphans.delete(lease);
  }

  recorded(lease: string): void {
    this.#unrecorded.delete(lease);
    this.#unsent.delete(lease);
  }

  /** Returns whether this cancels a handler. */
  revoke(lease: string, timedOut: boolean): boolean {
    this.#unrecorded.delete(lease);
    if (!timedOut) this.#unsent.delete(lease);
    if (!this.#live.delete(lease)) return false;
    (timedOut ? this.#timedOut : this.#orphans).add(lease);
    return true;
  }

  /** Starts a stream, on which each outcome without a receipt goes again. Returns what is held. */
  attach(): string[] {
    this.#unsent = new Map(this.#unrecorded);
    return [...this.#live, ...this.#unrecorded.keys()];
  }

  /** Ends a stream. If it was left cleanly, all that was sent has arrived, receipt or not. */
  detach(leftCleanly: boolean): void {
    if (leftCleanly) this.#unrecorded = new Map(this.#unsent);
    this.#orphan(this.#timedOut);
  }

  /** Gives up every live lease without blame. Returns those that this cancels. */
  handBack(): string[] {
    for (const lease of this.#live) this.#answer(lease, HAND_BACK);
    return this.#orphan(this.#live);
  }

  /** Answers for the handlers that hang after their timeout, as a stream must before it closes. */
  answerTimedOut(): void {
    for (const lease of this.#orphan(this.#timedOut)) this.#unsent.set(lease, HAND_BACK);
  }

  /** The gateway keeps none of these leases. Returns those that this cancels. */
  forget(): string[] {
    this.#unrecorded.clear();
    return this.#orphan(this.#live);
  }

  /** As much as fits in a frame. */
  takeProgress(): Progress[] {
    const progress: Progress[] = [];
    for (const lease of this.#progress) {
      this.#progress.delete(lease);
      if (this.#live.has(lease) && progress.push({ lease }) === MAX_PER_FRAME) break;
    }
    return progress;
  }

  /** As many as fit in a frame. */
  takeOutcomes(): Outcome[] {
    const outcomes: Outcome[] = [];
    for (const [lease, verdict] of this.#unsent) {
      if (outcomes.push(outcomeOf(lease, verdict)) === MAX_PER_FRAME) break;
    }
    if (outcomes.length < this.#unsent.size) {
      for (const { lease } of outcomes) this.#unsent.delete(lease);
    } else if (outcomes.length > 0) {
      this.#unsent.clear();
    }
    return outcomes;
  }

  #answer(lease: string, verdict: Verdict): void {
    this.#unsent.set(lease, verdict);
    this.#unrecorded.set(lease, verdict);
  }

  #orphan(from: Set<string>): string[] {
    const leases = [...from];
    for (const lease of leases) this.#orphans.add(lease);
    from.clear();
    return leases;
  }
}

function outcomeOf(lease: string, verdict: Verdict): Outcome {
  switch (verdict.kind) {
    case "ack":
      return { lease, ack: NO_FIELDS };
    case "terminate":
      return { lease, terminate: { reason: verdict.reason } };
    case "nak":
      return { lease, nak: { reason: verdict.reason, delay: toDuration(verdict.delayMs) } };
    case "defer": {
      const scope = SCOPES.get(verdict.scope) ?? DeferScope.DEFER_SCOPE_UNSPECIFIED;
      return {
        lease,
        defer: { reason: verdict.reason, delay: toDuration(verdict.delayMs), scope },
      };
    }
  }
}
