// Tenants' names, which are users' text, and which subscriptions have tenants.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { subscriptionHref } from "../lib/routes.js";
import { statusOf } from "../lib/status.js";
import { link, note } from "./text.js";

const NAMELESS = "(no tenant)";
const SETTINGS_INTERVAL_MS = 10_000;
// The subscription that was last seen to select tenants, so that its tab does not come and go.
let selecting;

/** The empty name is that of the messages in which the selector finds nothing. */
export function tenantName(name) {
  return name ? h("span.clipped", { title: name }, name) : h("em", null, NAMELESS);
}

/** For a dialog, on a line of its own. */
export function tenantChip(name) {
  const text = name ? h("b", { title: name }, name) : h("em", null, NAMELESS);
  return h("span.chips", null, h("span.chip", null, "Tenant: ", text));
}

export const tenantHref = (subscription, tenant) =>
  subscriptionHref(subscription, ["tenants"], { tenant });

/** Of a message or a dead letter, if it has a tenant. */
export function tenantLink(subscription, { tenant }) {
  return tenant && link(tenantHref(subscription, tenant), tenantName(tenant));
}

export const tenantNote = ({ tenant }) => tenant && note(tenantName(`Tenant ${tenant}`));

export const hasTenants = (name) => name === selecting || Number(statusOf(name)?.tenants) > 0;

/** Status counts only the tenants that are busy or held back, so the settings have to tell. */
export function watchTenancy(signal, subscription, draw) {
  poll(signal, SETTINGS_INTERVAL_MS, async (signal) => {
    // The page tells of a gateway that does not answer, and of a subscription that is missing.
    const answer = await call("GetSettings", { subscription }, signal).catch(() => undefined);
    if (!answer) return;
    selecting = /^tenant = /m.test(answer.settings) ? subscription : undefined;
    draw();
  });
}
