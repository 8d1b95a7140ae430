// Where a message is, and why.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { repairHref, subscriptionHref } from "../lib/routes.js";
import { messageButtons } from "../parts/changes.js";
import { card, empty } from "../parts/layout.js";
import { live } from "../parts/live.js";
import { tenantLink } from "../parts/tenants.js";
import { ago, badge, facts, inFull, link, moment, mono, told } from "../parts/text.js";

export const EXPLAIN_BY = ["id", "key", "sequence"];

function answer(subscription, m) {
  const explained = (id) => link(subscriptionHref(subscription, ["explain"], { id }), mono(id));
  const letter = m.state === "dead" && m.sequence;
  const address = letter && subscriptionHref(subscription, ["dead-letters", m.sequence]);
  const when = (time) => time && [moment(time), " (", ago(time), ")"];
  return h(
    "li",
    { "data-key": `${m.repair_id} ${m.sequence}` },
    h(
      "div.verdict",
      null,
      badge(m.state),
      h("p.clipped", { title: m.detail }, told(m.detail)),
      h(
        "div.tools",
        null,
        messageButtons(subscription, m),
        letter && h("a.button.small.row-link", { href: address }, "Open the dead letter"),
      ),
    ),
    facts({
      Id: m.id && mono(m.id),
      Sequence: m.sequence,
      Subject: m.subject && mono(m.subject),
      Tenant: tenantLink(subscription, m),
      Key: m.key && mono(m.key),
      Version: m.version,
      "Recorded version": m.recorded_version,
      Published: when(m.published_at),
      Worker: m.worker_name,
      "Running since": when(m.running_since),
      Due: when(m.due_at),
      Parked: m.parked && "Yes: JetStream has had its ack",
      Behind: m.behind_id && explained(m.behind_id),
      "Failed attempts": m.attempts || undefined,
      Defers: m.defers || undefined,
      "Last error": inFull(m.last_error),
      Repair: m.repair_id && link(repairHref(m.repair_id), m.repair_id),
    }),
  );
}

export function explainTab({ signal, query }, subscription) {
  const by = EXPLAIN_BY.find((by) => query.has(by));
  const say = (title) => card("Explanation", empty(title, "", "search"));
  if (!by) return say("Give an id, a key or a sequence");
  if (by === "sequence" && !/^\d+$/.test(query.get(by))) return say("A sequence is a whole number");
  const answers = live(signal, {
    load: (signal) => call("Explain", { subscription, [by]: query.get(by) }, signal),
    interval: 3000,
    draw: ({ messages }) =>
      h(
        "ol.answers",
        null,
        messages.map((message) => answer(subscription, message)),
      ),
  });
  return card("Explanation", answers.node);
}
