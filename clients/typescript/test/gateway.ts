/** A gateway that does only what a test tells it, for the orderings that a real one seldom gives. */

import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import {
  Server,
  ServerCredentials,
  type ServerDuplexStream,
  type status,
  type UntypedServiceImplementation,
} from "@grpc/grpc-js";

import { PublisherServiceService } from "../src/gen/ackgate/v1/publisher.js";
import * as pb from "../src/gen/ackgate/v1/worker.js";
import { Worker, type WorkerOptions } from "../src/index.js";

const PATIENCE_MS = 20_000;
const { REVOCATION_REASON_NOT_HELD, REVOCATION_REASON_TIMED_OUT } = pb.RevocationReason;

export async function eventually<T>(probe: () => T): Promise<NonNullable<T>> {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline) {
    const value = probe();
    if (value) return value;
    await sleep(5);
  }
  throw new Error(`never true: ${probe.toString()}`);
}

/** A promise that the test resolves. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

/** How many deliveries the gateway allows, and whether it grants receipts for limits. */
interface Terms {
  ceiling?: number;
  limitReceipts?: boolean;
}

/** One `Work` call. Each delivery's id and payload are its lease. */
export class Call {
  readonly frames: pb.WorkRequest[] = [];
  receipts = true;
  closed = false;
  readonly #stream: ServerDuplexStream<pb.WorkRequest, pb.WorkResponse>;

  constructor(stream: ServerDuplexStream<pb.WorkRequest, pb.WorkResponse>, terms: Terms) {
    this.#stream = stream;
    stream.on("end", () => {
      this.closed = true;
      stream.end();
    });
    stream.on("data", (frame: pb.WorkRequest) => {
      this.frames.push(frame);
      const { ceiling = Infinity, limitReceipts = true } = terms;
      const { open, outcomes, progress } = frame;
      if (open) {
        const maxInFlight = Math.min(open.maxInFlight ?? 1, ceiling);
        this.send({ ready: { ...open, gatewayVersion: "test", maxInFlight, limitReceipts } });
      }
      if (limitReceipts && this.receipts && frame.maxInFlight !== undefined) {
        this.send({ maxInFlight: frame.maxInFlight });
      }
      if (progress.some(({ lease }) => lease === "drain-probe")) this.revoke("drain-probe");
      if (this.receipts && outcomes.length > 0) {
        this.send({ recorded: outcomes.map(({ lease }) => lease) });
      }
    });
  }

  get open(): pb.Open | undefined {
    return this.frames[0]?.open;
  }

  get limits(): number[] {
    return this.frames.flatMap((frame) => frame.maxInFlight ?? []);
  }

  get progress(): string[] {
    return this.frames.flatMap((frame) => frame.progress.map(({ lease }) => lease));
  }

  /** Waits for this many outcomes, and gives each as "LEASE VERDICT". */
  async verdicts(count: number): Promise<string[]> {
    const outcomes = () => this.frames.flatMap((frame) => frame.outcomes);
    await eventually(() => outcomes().length >= count);
    const kinds = ["ack", "nak", "terminate", "defer"] as const;
    return outcomes().map((each) => `${each.lease} ${String(kinds.find((kind) => each[kind]))}`);
  }

  send(frame: Partial<pb.WorkResponse>): void {
    this.#stream.write({ ready: undefined, deliveries: [], recorded: [], revoked: [], ...frame });
  }

  deliver(...leases: string[]): void {
    const empty = pb.Delivery.decode(new Uint8Array());
    const deliveries = leases.map((id) => ({ ...empty, lease: id, id, payload: Buffer.from(id) }));
    this.send({ deliveries });
  }

  revoke(lease: string, { timedOut = false } = {}): void {
    const reason = timedOut ? REVOCATION_REASON_TIMED_OUT : REVOCATION_REASON_NOT_HELD;
    this.send({ revoked: [{ lease, reason }] });
  }

  fail(code: status, details = ""): void {
    this.#stream.emit("error", { code, details });
  }
}

export async function listen(server: Server): Promise<string> {
  const bind = promisify(server.bindAsync.bind(server));
  return `127.0.0.1:${await bind("127.0.0.1:0", ServerCredentials.createInsecure())}`;
}

export async function publishing(t: TestContext, service: UntypedServiceImplementation) {
  const server = new Server({ "grpc.max_receive_message_length": 16 << 20 });
  server.addService(PublisherServiceService, service);
  t.after(() => server.forceShutdown());
  return listen(server);
}

/** A worker, and a gateway with these terms. Both end with the test. */
export async function rig(t: TestContext, options: WorkerOptions = {}, terms: Terms = {}) {
  const calls: Call[] = [];
  const server = new Server();
  const service: pb.WorkerServiceServer = {
    work: (stream) => void calls.push(new Call(stream, terms)),
  };
  server.addService(pb.WorkerServiceService, service);

  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  const logger = { debug: note, info: note, warn: note, error: note };
  const worker = new Worker({ server: await listen(server), logger, ...options });
  const controller = new AbortController();
  let running: Promise<unknown> | undefined;
  t.after(async () => {
    controller.abort();
    await running;
    server.forceShutdown();
  });

  const call = (index: number) => eventually(() => (calls[index]?.open ? calls[index] : undefined));
  return {
    worker,
    log,
    call,
    /** Resolves to the error that `run` rejected with, if any. */
    ended: () => running,
    start: () => {
      running = worker.run({ signal: controller.signal }).catch((error: unknown) => error);
      return call(0);
    },
  };
}
