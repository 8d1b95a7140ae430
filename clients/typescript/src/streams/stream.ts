/** One `Work` call, from its connection to its status. */

import { Client, type ClientDuplexStream, status, type StatusObject } from "@grpc/grpc-js";

import { channelTo, metadataOf } from "../channel.js";
import type { Endpoint } from "../endpoint.js";
import { type Outline, outline } from "../frames.js";
import {
  type Ready,
  type Revocation,
  RevocationReason,
  WorkerServiceService,
  type WorkRequest,
} from "../gen/ackgate/v1/worker.js";
import { toMs } from "../numbers.js";
import type { Leases } from "./leases.js";
import type { Ending, Opening } from "./port.js";

const SILENT_INTERVALS = 3;
/** Connecting takes what it takes, however short the heartbeat is. */
const SHORTEST_READY_TIMEOUT_MS = 5000;
const READY_TIMEOUT_WHEN_LEAVING_MS = 1000;

// Deliveries may be on their way when the limit drops to zero, and closing the sending side then
// would leave them unanswered. So a drain waits for that limit's receipt, for this long.
const QUIET_TIMEOUT_MS = 1000;
// A gateway that gives no such receipts is sent progress on this lease, which it cannot know. Its
// revocation stands in for the receipt.
const PROBE = "drain-probe";

const HEARTBEAT: WorkRequest = { open: undefined, progress: [], outcomes: [] };

export interface StreamEvents {
  /** `ceiling` is the highest limit that this stream can have. It may have opened with less. */
  ready(ready: Ready, ceiling: number): void;
  /** `frame` is an encoded `WorkResponse` whose deliveries are all to be run. */
  deliveries(frame: Uint8Array): void;
  revoked(lease: string, timedOut: boolean): void;
  /** Comes once, and last. `workedMs` is how long the stream was ready, if it ever was. */
  ended(ending: Ending, workedMs: number | undefined): void;
}

export class Stream {
  readonly #leases: Leases;
  readonly #events: StreamEvents;
  readonly #client: Client;
  readonly #call: ClientDuplexStream<WorkRequest, Buffer>;

  /** The limit that the gateway was last told, and the highest that it allows. */
  #limit: number;
  #ceiling: number;
  #readyAt: number | undefined;
  #limitReceipts = false;
  /** Limits of zero that have no receipt yet. One from before the drain can be among them. */
  #unconfirmedZeros = 0;
  /** Whether the probe has been answered, or the wait for an answer is over. */
  #waitedOut = false;
  #writing = false;
  #closed = false;
  #ended = false;

  #heartbeat: NodeJS.Timeout | undefined;
  #watchdog: NodeJS.Timeout | undefined;
  /** Set once the gateway has been told of the drain. */
  #quietTimer: NodeJS.Timeout | undefined;

  /** Throws if the TLS files cannot be used. */
  constructor(endpoint: Endpoint, opening: Opening, leases: Leases, events: StreamEvents) {
    this.#leases = leases;
    this.#events = events;
    this.#limit = leases.limit;
    this.#ceiling = opening.maxInFlight;
    this.#client = new Client(...channelTo(endpoint, opening.maxFrameBytes));

    const { path, requestSerialize } = WorkerServiceService.work;
    const raw = (frame: Buffer) => frame;
    const metadata = metadataOf(endpoint);
    this.#call = this.#client.makeBidiStreamRequest(path, requestSerialize, raw, metadata);
    this.#call.on("data", (frame: Buffer) => {
      this.#receive(frame);
    });
    this.#call.on("error", () => {
      // The status follows, and says the same.
    });
    this.#call.on("status", ({ code, details }: StatusObject) => {
      // After the frames that the call has yet to emit.
      setImmediate(() => {
        this.end({ code: status[code], reason: details });
      });
    });

    const intervalMs = toMs(opening.heartbeatInterval);
    this.#beatEvery(intervalMs);
    this.#allowSilence(Math.max(SILENT_INTERVALS * intervalMs, SHORTEST_READY_TIMEOUT_MS));
    const open = { ...opening, maxInFlight: this.#limit, heldLeases: leases.attach() };
    this.#write({ ...HEARTBEAT, open });
  }

  /**
   * Sends what there is to send. Only one frame is written at a time, and outcomes gather behind
   * it, which fills frames without a timer.
   */
  flush(): void {
    if (this.#readyAt === undefined || !this.#writable) return;
    const leases = this.#leases;
    const leaving = leases.draining && this.#quiet && leases.live === 0;
    if (leaving) leases.answerTimedOut();

    const progress = leases.takeProgress();
    const outcomes = leases.takeOutcomes();
    const limit = Math.min(leases.limit, this.#ceiling);
    const maxInFlight = limit === this.#limit ? undefined : limit;
    this.#limit = limit;
    if (maxInFlight === 0) this.#unconfirmedZeros++;
    if (leases.draining && !this.#quietTimer) {
      if (!this.#limitReceipts) progress.push({ lease: PROBE });
      this.#quietTimer = setTimeout(() => {
        this.#waitedOut = true;
        this.flush();
      }, QUIET_TIMEOUT_MS);
    }

    if (outcomes.length > 0 || progress.length > 0 || maxInFlight !== undefined) {
      this.#write({ open: undefined, maxInFlight, progress, outcomes });
    } else if (leaving) {
      this.#closed = true;
      this.#call.end();
    }
  }

  /** Leaves a gateway that has yet to answer only a moment, in case deliveries are coming. */
  stopConnecting(): void {
    if (this.#readyAt === undefined) this.#allowSilence(READY_TIMEOUT_WHEN_LEAVING_MS);
  }

  end(ending: Ending): void {
    if (this.#ended) return;
    this.#ended = true;
    for (const timer of [this.#heartbeat, this.#watchdog, this.#quietTimer]) clearTimeout(timer);
    this.#call.cancel();
    this.#client.close();
    this.#leases.detach(this.#closed && ending.code === "OK");
    const readyAt = this.#readyAt;
    this.#events.ended(ending, readyAt === undefined ? undefined : performance.now() - readyAt);
  }

  /** Whether no more deliveries are on their way. */
  get #quiet(): boolean {
    const confirmed = this.#limitReceipts && this.#limit === 0 && this.#unconfirmedZeros === 0;
    return confirmed || this.#waitedOut;
  }

  get #writable(): boolean {
    return !(this.#writing || this.#closed || this.#ended);
  }

  #write(frame: WorkRequest): void {
    this.#writing = true;
    this.#call.write(frame, () => {
      this.#writing = false;
      this.flush();
    });
  }

  #receive(bytes: Buffer): void {
    if (this.#ended) return;
    this.#watchdog?.refresh();
    let frame: Outline;
    try {
      frame = outline(bytes);
    } catch (error) {
      this.end({ code: "INTERNAL", reason: `a frame could not be read: ${String(error)}` });
      return;
    }
    if (frame.ready) this.#ready(frame.ready);
    for (const lease of frame.recorded) this.#leases.recorded(lease);
    // Deliveries before revocations, since one frame may hold both for the same lease.
    for (const lease of frame.delivered) this.#leases.accept(lease);
    if (frame.delivered.length > 0 && !this.#leases.draining) this.#events.deliveries(bytes);
    for (const revocation of frame.revoked) this.#revoke(revocation);
    if (frame.maxInFlight === 0) this.#unconfirmedZeros--;
    this.flush();
  }

  #revoke({ lease, reason }: Revocation): void {
    const timedOut = reason === RevocationReason.REVOCATION_REASON_TIMED_OUT;
    if (lease === PROBE) this.#waitedOut = true;
    else if (this.#leases.revoke(lease, timedOut)) this.#events.revoked(lease, timedOut);
  }

  #ready(ready: Ready): void {
    this.#readyAt = performance.now();
    this.#limitReceipts = ready.limitReceipts;
    if (ready.maxInFlight > 0 && ready.maxInFlight < this.#limit) {
      this.#ceiling = this.#limit = ready.maxInFlight;
    }
    const intervalMs = toMs(ready.heartbeatInterval);
    if (intervalMs > 0) this.#beatEvery(intervalMs);
    this.#allowSilence(SILENT_INTERVALS * intervalMs);
    this.#events.ready(ready, this.#ceiling);
  }

  #beatEvery(intervalMs: number): void {
    clearInterval(this.#heartbeat);
    // A little early, since "at least this often" has to survive the scheduler.
    this.#heartbeat = setInterval(() => {
      if (this.#writable) this.#write(HEARTBEAT);
    }, 0.8 * intervalMs);
  }

  /** Zero allows any silence. */
  #allowSilence(ms: number): void {
    clearTimeout(this.#watchdog);
    const giveUp = () => {
      this.end({ code: "UNAVAILABLE", reason: `the gateway was silent for ${ms / 1000} s` });
    };
    this.#watchdog = ms > 0 ? setTimeout(giveUp, ms) : undefined;
  }
}
