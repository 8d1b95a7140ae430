import assert from "node:assert/strict";
import { test } from "node:test";

import { WorkRequest } from "../src/gen/ackgate/v1/worker.js";
import { Leases } from "../src/streams/leases.js";
import { Nak, verdictOf } from "../src/verdicts.js";

test("outcomes that have piled up go in frames of under 4 MiB, each of them once", () => {
  const all = Array.from({ length: 5000 }, (_, n) => `lease-${n}`);
  const leases = new Leases(all.length);
  const verdict = verdictOf(new Nak("é".repeat(5000)));
  for (const lease of all) {
    leases.accept(lease);
    leases.finish(lease, verdict);
  }

  const sent: string[] = [];
  for (let outcomes = leases.takeOutcomes(); outcomes.length; outcomes = leases.takeOutcomes()) {
    const frame = WorkRequest.encode({ open: undefined, progress: [], outcomes }).finish();
    assert.ok(frame.length < 4 << 20);
    sent.push(...outcomes.map(({ lease }) => lease));
  }
  assert.deepEqual(sent, all);
});
