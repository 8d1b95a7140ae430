// A subscription's dead letters: by reason, and one by one.

import { pages } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, number, words } from "../lib/format.js";
import { repairHref, subscriptionHref } from "../lib/routes.js";
import { discard } from "../parts/changes.js";
import { bar } from "../parts/charts.js";
import { toast } from "../parts/dialogs.js";
import { button } from "../parts/forms.js";
import { card, empty, table, unseen } from "../parts/layout.js";
import { live, paged } from "../parts/live.js";
import { startRepair } from "../parts/start-repair.js";
import { tenantNote } from "../parts/tenants.js";
import { ago, amount, clipped, link, note, rowLink, tag } from "../parts/text.js";
import {
  describe,
  filterForm,
  isFiltered,
  termsHref,
  termsOf,
  toFilter,
} from "./dead-letter-filter.js";

const INTERVAL_MS = 4000;
const FIRST_GROUPS = 6;
const MOST_GROUPS = 500;
// The most sequences that a filter takes.
const MOST_SELECTED = 1000;

/** Adds up the pages. Reasons beyond the bound join the group that has none, as in the gateway. */
async function countGroups(subscription, filter, signal, soFar) {
  const groups = new Map();
  const sorted = () => [...groups.values()].sort((a, b) => b.count - a.count);
  const request = (page_token) => ({ subscription, filter, page_token });
  for await (const page of pages("GroupDeadLetters", request, signal)) {
    for (const { cause, reason, count, last_dead_at } of page.groups) {
      const fits = groups.size < MOST_GROUPS || groups.has(JSON.stringify([cause, reason]));
      const key = JSON.stringify([cause, fits ? reason : undefined]);
      const group = groups.get(key) ?? { key, cause, reason: fits ? reason : undefined, count: 0 };
      group.count += Number(count);
      if (!(new Date(group.last) > new Date(last_dead_at))) group.last = last_dead_at;
      groups.set(key, group);
    }
    if (page.next_page_token) soFar({ groups: sorted(), counting: true });
  }
  return { groups: sorted() };
}

function repairButtons(subscription, filter, what, { suffix = "", primary, key, done } = {}) {
  const redrive = () => startRepair("Redrive", subscription, filter, what());
  return [
    button(`Redrive${suffix}`, redrive, {
      class: primary ? "small primary" : "small",
      "aria-keyshortcuts": key,
    }),
    button(`Discard${suffix}`, () => discard(subscription, filter, what(), done), {
      class: "small",
    }),
  ];
}

function groupTable(subscription, terms, groups, total) {
  const narrowed = (g) => ({ ...terms, cause: g.cause, exact_reason: g.reason });
  const reason = (g) =>
    g.reason === undefined
      ? h("span.note", null, "Other reasons")
      : rowLink(termsHref(subscription, narrowed(g)), g.reason || "(no reason given)");
  const share = (g) =>
    h("div.meter", null, bar([{ value: g.count, tone: "bad" }], total), number(g.count));
  // No filter chooses just the group of other reasons.
  const actions = (g) =>
    g.reason !== undefined &&
    repairButtons(subscription, toFilter(narrowed(g)), () => describe(subscription, narrowed(g)));
  const columns = [
    { title: "Reason", kind: "prose", cell: reason },
    { title: "Cause", cell: (g) => tag(g.cause) },
    { title: "Count", cell: share },
    { title: "Latest", kind: "number", cell: (g) => ago(g.last) },
    { title: unseen("Actions"), kind: "actions", cell: actions },
  ];
  return table(columns, groups, (g) => g.key);
}

function groupsCard(signal, subscription, terms) {
  const totals = h("span.note");
  let expanded = false;

  function toggle() {
    expanded = !expanded;
    list.redraw();
  }

  function draw({ groups, counting }) {
    const total = groups.reduce((sum, group) => sum + group.count, 0);
    node.hidden = total === 0 && !counting;
    patch(totals, counting && "Still counting: ", count(total, "dead letter"));
    const label = expanded ? "Show fewer" : `Show all ${number(groups.length)} reasons`;
    return [
      groupTable(subscription, terms, expanded ? groups : groups.slice(0, FIRST_GROUPS), total),
      groups.length > FIRST_GROUPS &&
        h("div.pager", null, button(label, toggle, { class: "small" })),
    ];
  }

  const load = (signal, soFar) => countGroups(subscription, toFilter(terms), signal, soFar);
  const list = live(signal, { load, draw, interval: INTERVAL_MS });
  const node = card("By reason", list.node, totals);
  return node;
}

function letterColumns(subscription) {
  const identity = (d) => [
    rowLink(subscriptionHref(subscription, ["dead-letters", d.sequence]), d.id || `#${d.sequence}`),
    note(clipped(d.subject)),
    tenantNote(d),
  ];
  const reason = (d) => [
    clipped(d.reason),
    d.repair_id &&
      note(link(repairHref(d.repair_id), "Last repair"), `: ${words(d.repair_result)}`),
  ];
  return [
    { title: "Message", kind: "name", cell: identity },
    { title: "Reason", kind: "prose", cell: reason },
    { title: "Cause", cell: (d) => tag(d.cause) },
    { title: "Attempts", kind: "number", cell: (d) => amount(d.attempts) },
    { title: "Dead", kind: "number", cell: (d) => ago(d.dead_at) },
  ];
}

function lettersCard(signal, subscription, terms) {
  const selected = new Set();
  const tools = h("div.tools");

  function choose(letters, chosen) {
    for (const { sequence } of letters) {
      if (!chosen) selected.delete(sequence);
      else if (selected.size < MOST_SELECTED) selected.add(sequence);
    }
    if (selected.size === MOST_SELECTED) toast("No more can be selected. Use a filter instead.");
    list.redraw();
  }

  function clear() {
    selected.clear();
    list.redraw();
  }

  function box(label, letters) {
    const ticked = letters.filter((d) => selected.has(d.sequence)).length;
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: ticked === letters.length,
      indeterminate: ticked > 0 && ticked < letters.length,
      onchange: ({ target }) => choose(letters, target.checked),
    });
  }

  function buttons() {
    if (!selected.size) {
      const suffix = isFiltered(terms) ? " all that match" : " all";
      const what = () => describe(subscription, terms);
      return repairButtons(subscription, toFilter(terms), what, { suffix, primary: true });
    }
    const what = () => `The ${count(selected.size, "dead letter")} that you selected.`;
    const options = { suffix: " selected", primary: true, key: "r", done: clear };
    return [
      h("span.note", null, `${number(selected.size)} selected`),
      button("Select none", clear, { class: "small quiet" }),
      repairButtons(subscription, { sequences: [...selected] }, what, options),
    ];
  }

  function draw(letters) {
    patch(tools, letters.length > 0 && buttons());
    if (!letters.length) {
      const advice = "A message that cannot be handled is kept here, with the reason.";
      return isFiltered(terms)
        ? empty(
            "No dead letter matches",
            link(termsHref(subscription), "Clear the filter"),
            "search",
          )
        : empty("No dead letters", advice, "check");
    }
    const tick = {
      title: box("Select this page", letters),
      kind: "tick",
      cell: (d) => box(`Select ${d.id || d.sequence}`, [d]),
    };
    return table([tick, ...letterColumns(subscription)], letters, (d) => d.sequence);
  }

  const list = paged(signal, {
    method: "ListDeadLetters",
    request: { subscription, filter: toFilter(terms), page_size: 50 },
    field: "dead_letters",
    interval: INTERVAL_MS,
    draw,
  });
  return card("Dead letters", list.node, tools);
}

export function deadLettersTab({ signal, query }, subscription) {
  const terms = termsOf(query);
  return [
    filterForm(subscription, terms),
    groupsCard(signal, subscription, terms),
    lettersCard(signal, subscription, terms),
  ];
}
