// How a subscription is doing.

import { capital, count, span, words } from "../lib/format.js";
import { isMeasured, samplesOf, status } from "../lib/status.js";
import { amount, none } from "./text.js";

const URGENCY = ["halted", "blocked", "failing", "paused"];
const LATELY_MS = 60_000;
// Fewer are too few to judge by.
const FEWEST_FAILURES = 5;

const LIMITS = new Map([
  ["rate", "At its rate limit"],
  ["tenant_rate", "Held by a tenant's rate"],
  ["tenant_max_in_flight", "Held by a tenant's slots"],
  ["tenant_breaker", "Held by a tenant's breaker"],
  ["tenant_deferred", "Held by a deferred tenant"],
  ["tenant_paused", "Held by a paused tenant"],
  ["hold", "Held by a dead letter"],
]);

/** To the gateway, a subscription whose every attempt fails is running. */
function failing(name) {
  const recent = samplesOf(name).filter(({ at }) => at > status.readAt - LATELY_MS);
  const sum = (rate) => Math.round(recent.reduce((n, s) => n + (rate(s) * s.seconds || 0), 0));
  // An invalid message is dead without an attempt.
  const failed = Math.max(
    sum((s) => s.failed),
    sum((s) => s.dead),
  );
  const succeeded = sum((s) => s.succeeded);
  if (failed < FEWEST_FAILURES || failed <= succeeded) return undefined;
  const failures = `${count(failed, "failure")} in the last ${span(sum(() => 1))}`;
  return {
    state: "failing",
    detail: `${failures}, while ${count(succeeded, "live message")} succeeded`,
  };
}

/** `{ state, detail }`, or undefined if all is well. */
export function troubleOf(subscription) {
  return URGENCY.includes(subscription.state) ? subscription : failing(subscription.name);
}

/** `{ title, detail }` if a limit holds back a running subscription, which is no trouble. */
export function limitOf({ state, blocked_by, detail }) {
  if (state !== "running" || !blocked_by) return undefined;
  return { title: LIMITS.get(blocked_by) ?? capital(words(blocked_by)), detail };
}

/** Trouble first, the worst of it at the top, and then those that hold dead letters. */
export function byUrgency(subscriptions) {
  function rank(s) {
    const trouble = troubleOf(s);
    if (trouble) return URGENCY.indexOf(trouble.state);
    return URGENCY.length + (Number(s.dead_letters) ? 0 : 1);
  }
  const ranks = new Map(subscriptions.map((s) => [s, rank(s)]));
  return subscriptions.toSorted((a, b) => ranks.get(a) - ranks.get(b));
}

/** Of the oldest message that is open or in the backlog. */
export function oldestAge({ oldest_open_age, backlog_age }) {
  const ages = [oldest_open_age, backlog_age].filter(Boolean).map(parseFloat);
  return ages.length ? span(Math.max(...ages)) : none();
}

export function measured(subscription, name) {
  return isMeasured(subscription) ? amount(subscription[name]) : none();
}
