// The three charts of traffic, for one subscription or for all.

import { h } from "../lib/dom.js";
import { onStatus } from "../lib/status.js";
import { chart } from "./charts.js";

export const SUCCEEDED = { name: "succeeded", label: "Succeeded", tone: "good" };
export const FAILED = { name: "failed", label: "Failed attempts", tone: "warn" };

export function trafficCharts(signal, samples) {
  const charts = [
    chart("Throughput", "per second", [
      SUCCEEDED,
      { name: "skipped", label: "Duplicate or stale", tone: "plain" },
    ]),
    chart("Failures", "per second", [FAILED, { name: "dead", label: "Dead letters", tone: "bad" }]),
    chart("Work to do", "messages", [
      { name: "backlog", label: "Backlog", tone: "info" },
      { name: "waiting", label: "Waiting", tone: "warn" },
      { name: "inFlight", label: "In flight", tone: "good" },
    ]),
  ];
  onStatus(signal, () => {
    const latest = samples();
    for (const { update } of charts) update(latest);
  });
  return h(
    "div.charts",
    null,
    charts.map(({ node }) => node),
  );
}
