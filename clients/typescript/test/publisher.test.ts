import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import { status } from "@grpc/grpc-js";

import type { PublisherServiceServer } from "../src/gen/ackgate/v1/publisher.js";
import { type Publication, Publisher, PublishError } from "../src/index.js";
import { eventually, publishing } from "./gateway.js";

/** Stores every call, except that the subjects "denied" and "silent" do as they say. */
async function rig(t: TestContext, timeoutMs?: number) {
  const sizes: number[] = [];
  const service: PublisherServiceServer = {
    publish({ request: { messages } }, answer) {
      sizes.push(messages.length);
      const subject = messages[0]?.subject;
      const warning = subject === "late" ? "too late" : "";
      const stored = {
        stream: "S",
        sequence: 2n ** 64n - 1n,
        duplicate: false,
        warning,
        error: undefined,
      };
      if (subject === "denied") answer({ code: status.PERMISSION_DENIED, details: "no" });
      else if (subject !== "silent") answer(null, { results: messages.map(() => stored) });
    },
  };
  const publisher = new Publisher({ server: await publishing(t, service), timeoutMs });
  t.after(() => publisher.close());
  return { publisher, sizes };
}

function many(count: number, subject: string, payload?: Uint8Array): Publication[] {
  return Array.from({ length: count }, () => ({ subject, payload }));
}

test("calls are split by count and by size", async (t) => {
  const { publisher, sizes } = await rig(t);
  assert.deepEqual(await publisher.publishMany([]), []);
  const results = await publisher.publishMany(many(1001, "a"));
  await publisher.publishMany(many(4, "a", new Uint8Array(4 << 20)));
  assert.deepEqual(sizes, [1000, 1, 3, 1]);
  assert.deepEqual(results[1000], { stream: "S", sequence: 2n ** 64n - 1n, duplicate: false });
});

test("a warning comes with its result", async (t) => {
  const { publisher } = await rig(t);
  assert.equal((await publisher.publish("late")).warning, "too late");
});

test("after a call fails, the rest are not sent", async (t) => {
  const { publisher, sizes } = await rig(t);
  const all = [...many(1000, "a"), ...many(1000, "denied"), ...many(1, "a")];
  const error = await publisher.publishMany(all).catch((thrown: unknown) => thrown);
  assert.ok(error instanceof PublishError);
  assert.equal(error.message, "denied: no (1001 of 2001 messages failed)");
  const kinds = error.results.map((each) => (each instanceof PublishError ? each.kind : "stored"));
  assert.deepEqual([...new Set(kinds)], ["stored", "denied", "not_sent"]);
  assert.deepEqual(sizes, [1000, 1000]);
});

test("a mistake in one message is named before any is sent", async (t) => {
  const { publisher, sizes } = await rig(t);
  const mistakes = [
    [{ payload: { amount: 5 } }, /use JSON.stringify/],
    [{ id: 7 }, /an id must be a string, not number/],
    [{ headers: { Tag: undefined } }, /the header Tag must be a string/],
    [{ delayMs: "5s" }, /delayMs must be a number/],
    [{ payload: new Uint8Array(16 << 20) }, /message 1000 is \d+ bytes/],
  ] as const;
  for (const [fields, expected] of mistakes) {
    const wrong = { subject: "a", ...fields } as never;
    await assert.rejects(publisher.publishMany([...many(1000, "a"), wrong]), expected);
  }
  assert.deepEqual(sizes, []);
});

test("a signal or a close says whether the message may have been stored", async (t) => {
  const { publisher, sizes } = await rig(t);
  const controller = new AbortController();
  const { signal } = controller;
  const sent = publisher.publish("silent", "", { signal });
  await eventually(() => sizes.length);
  controller.abort();
  await assert.rejects(sent, { kind: "unconfirmed" });
  await assert.rejects(publisher.publish("a", "", { signal }), { kind: "not_sent" });
  publisher.close();
  await assert.rejects(publisher.publish("a"), { kind: "not_sent" });
  assert.deepEqual(sizes, [1]);
});

test("a call that gets no answer in time is unconfirmed", async (t) => {
  const { publisher } = await rig(t, 50);
  await assert.rejects(publisher.publish("silent"), /unconfirmed: .*DEADLINE_EXCEEDED/);
});
