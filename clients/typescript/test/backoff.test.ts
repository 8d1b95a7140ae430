import assert from "node:assert/strict";
import { test } from "node:test";

import { Backoff } from "../src/streams/backoff.js";

function after(streams: number, workedMs: number | undefined): Backoff {
  const backoff = new Backoff();
  for (let n = 0; n < streams; n++) backoff.delayMs(workedMs);
  return backoff;
}

test("the wait grows from 50 ms to between 2.5 and 5 s, with jitter", () => {
  assert.ok(new Backoff().delayMs(undefined) <= 50);
  const waits = Array.from({ length: 20 }, () => after(30, undefined).delayMs(undefined));
  assert.ok(waits.every((ms) => ms >= 2500 && ms <= 5000));
  assert.ok(new Set(waits).size > 1);
});

test("a stream that worked starts it again, unless they keep ending at once", () => {
  assert.ok(after(30, undefined).delayMs(0) <= 50);
  assert.ok(after(30, 0).delayMs(0) >= 2500);
  assert.ok(after(30, 0).delayMs(1000) <= 50);
});
