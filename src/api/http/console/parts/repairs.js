// What the list of repairs and the page of one have in common.

import { bar } from "./charts.js";
import { badge } from "./text.js";

/** The fields of `RepairCounts` that add up to `matched`, with their tones. */
export const RESULTS = {
  succeeded: "good",
  duplicate: "plain",
  stale: "plain",
  failed_as_before: "warn",
  failed_differently: "bad",
  passed_over: "plain",
  open: "info",
};

export const countOf = (repair, name) => Number(repair.counts?.[name] ?? 0);

export const repairBadge = ({ state }) => badge(state, state === "running" ? "info" : undefined);

export function progressBar(repair) {
  const parts = Object.entries(RESULTS).map(([name, tone]) => ({
    value: countOf(repair, name),
    tone,
  }));
  return bar(parts, countOf(repair, "matched") + Number(repair.left));
}

/** The token is verified, and the user is only what the caller said. */
export const author = ({ token, user }) => (token && user ? `${token} (${user})` : token || user);
