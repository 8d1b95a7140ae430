// How a subscription is doing.

import { span } from "../lib/format.js";
import { isMeasured } from "../lib/status.js";
import { amount, none } from "./text.js";

const URGENCY = ["halted", "blocked", "paused"];

export const inTrouble = ({ state }) => URGENCY.includes(state);

/** Trouble first, the worst of it at the top. Otherwise the order is kept. */
export function byUrgency(subscriptions) {
  const rank = (s) => (inTrouble(s) ? URGENCY.indexOf(s.state) : URGENCY.length);
  return subscriptions.toSorted((a, b) => rank(a) - rank(b));
}

/** Of the oldest message that is open or in the backlog. */
export function oldestAge({ oldest_open_age, backlog_age }) {
  const ages = [oldest_open_age, backlog_age].filter(Boolean).map(parseFloat);
  return ages.length ? span(Math.max(...ages)) : none();
}

export function measured(subscription, name) {
  return isMeasured(subscription) ? amount(subscription[name]) : none();
}
