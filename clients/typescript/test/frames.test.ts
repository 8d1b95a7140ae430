import assert from "node:assert/strict";
import { test } from "node:test";

import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

import { deliveriesIn, outline } from "../src/frames.js";
import { Delivery, RevocationReason, WorkResponse } from "../src/gen/ackgate/v1/worker.js";

const EMPTY = Delivery.decode(new Uint8Array());

function encode(frame: Partial<WorkResponse>): Buffer {
  const whole = { ready: undefined, deliveries: [], recorded: [], revoked: [], ...frame };
  return Buffer.from(WorkResponse.encode(whole).finish());
}

test("a frame reads as the generated code reads it", () => {
  const frame = encode({
    ready: {
      gatewayVersion: "1",
      maxInFlight: 7,
      heartbeatInterval: undefined,
      reattachGrace: undefined,
      limitReceipts: true,
    },
    maxInFlight: 0,
    deliveries: [
      { ...EMPTY, lease: "é1", payload: Buffer.alloc(70_000, 10), version: 2n ** 63n },
      EMPTY,
      { ...EMPTY, lease: "3", headers: [{ name: "a", value: "b" }] },
    ],
    recorded: ["r1", "r2"],
    revoked: [{ lease: "gone", reason: RevocationReason.REVOCATION_REASON_TIMED_OUT }],
  });
  const { deliveries, ...rest } = WorkResponse.decode(frame);
  assert.deepEqual(outline(frame), { ...rest, delivered: ["é1", "", "3"] });
  assert.deepEqual(
    deliveriesIn(frame).map((encoded) => [encoded.lease, encoded.decode()]),
    deliveries.map((delivery) => [delivery.lease, delivery]),
  );
});

test("unknown fields are passed over, and fields may come in any order", () => {
  const { Bit64, LengthDelimited, Varint } = WireType;
  const writer = new BinaryWriter()
    .tag(90, Varint)
    .uint64(2n ** 63n)
    .tag(91, Bit64)
    .double(1);
  writer.tag(92, LengthDelimited).string("new").tag(2, LengthDelimited).fork();
  writer.tag(6, Varint).uint32(4).tag(2, LengthDelimited).string("id");
  writer.tag(1, LengthDelimited).string("last").join();
  assert.deepEqual(outline(Buffer.from(writer.finish())).delivered, ["last"]);
});

test("a frame that is cut short is refused", () => {
  const frame = encode({ deliveries: [{ ...EMPTY, lease: "lease", id: "id" }] });
  for (let length = 1; length < frame.length; length++) {
    assert.throws(() => outline(frame.subarray(0, length)));
  }
});
