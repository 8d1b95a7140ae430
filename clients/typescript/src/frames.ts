/**
 * Finds the parts of an encoded `WorkResponse`. Both threads need each delivery's lease, and only a
 * handler needs the rest of it, which costs several times as much to decode.
 */

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";

import { Delivery, Ready, Revocation, type WorkResponse } from "./gen/ackgate/v1/worker.js";

// The numbers of fields in worker.proto.
const RESPONSE = { ready: 1, deliveries: 2, recorded: 3, revoked: 4, maxInFlight: 5 };
const DELIVERY = { lease: 1 };

/** A frame with only the leases of its deliveries. */
export type Outline = Omit<WorkResponse, "deliveries"> & { delivered: string[] };

/** A delivery that has yet to be decoded. */
export class Encoded {
  constructor(
    readonly lease: string,
    private readonly frame: Buffer,
    private readonly start: number,
    private readonly end: number,
  ) {}

  decode(): Delivery {
    return Delivery.decode(this.frame.subarray(this.start, this.end));
  }
}

/** Throws if the frame is malformed. */
export function outline(frame: Buffer): Outline {
  const found: Outline = {
    ready: undefined,
    delivered: [],
    recorded: [],
    revoked: [],
    maxInFlight: undefined,
  };
  const fields = new Fields(frame);
  while (fields.next(frame.length)) {
    const { number, start, end } = fields;
    if (number === RESPONSE.deliveries) found.delivered.push(fields.lease());
    else if (number === RESPONSE.recorded) found.recorded.push(fields.text());
    else if (number === RESPONSE.ready) found.ready = Ready.decode(frame.subarray(start, end));
    else if (number === RESPONSE.maxInFlight) found.maxInFlight = fields.value;
    else if (number === RESPONSE.revoked) {
      found.revoked.push(Revocation.decode(frame.subarray(start, end)));
    }
  }
  return found;
}

export function deliveriesIn(bytes: Uint8Array): Encoded[] {
  const frame = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const deliveries: Encoded[] = [];
  const fields = new Fields(frame);
  while (fields.next(frame.length)) {
    const { number, start, end } = fields;
    if (number === RESPONSE.deliveries) {
      deliveries.push(new Encoded(fields.lease(), frame, start, end));
    }
  }
  return deliveries;
}

/** A cursor over varints, and over the fields that have a length: strings, bytes and messages. */
class Fields {
  number = 0;
  /** The low 32 bits of a varint. */
  value = 0;
  start = 0;
  end = 0;
  readonly #frame: Buffer;
  readonly #reader: BinaryReader;

  constructor(frame: Buffer) {
    this.#frame = frame;
    this.#reader = new BinaryReader(frame);
  }

  /** Moves to the next, if there is one before `limit`. */
  next(limit: number): boolean {
    const reader = this.#reader;
    reader.pos = this.end;
    while (reader.pos < limit) {
      const [number, type] = reader.tag();
      this.number = number;
      if (type === WireType.LengthDelimited) {
        const length = reader.uint32();
        this.start = reader.pos;
        this.end = reader.pos + length;
        if (this.end > limit) throw new RangeError("a field is longer than its message");
        return true;
      }
      if (type === WireType.Varint) {
        this.value = reader.uint32();
        this.start = this.end = reader.pos;
        return true;
      }
      reader.skip(type, number);
    }
    return false;
  }

  text(): string {
    return this.#frame.toString("utf8", this.start, this.end);
  }

  /** Of the delivery that it is at. */
  lease(): string {
    const { start, end } = this;
    let lease = "";
    this.end = start;
    while (!lease && this.next(end)) if (this.number === DELIVERY.lease) lease = this.text();
    this.end = end;
    return lease;
  }
}
