// Pause, resume, retry, skip, discard and cancel.

import { call, pages } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { confirmChange } from "./dialogs.js";
import { button } from "./forms.js";
import { mono, note } from "./text.js";

export function pause(subscription) {
  confirmChange({
    title: `Pause ${subscription}`,
    lead: "Nothing more is leased until it is resumed. Running work goes on, and workers stay connected.",
    verb: "Pause",
    async run({ note }) {
      await call("Pause", { subscription, note });
      return `Paused ${subscription}`;
    },
  });
}

export function resume(subscription) {
  confirmChange({
    title: `Resume ${subscription}`,
    lead: "Its workers get messages again.",
    verb: "Resume",
    async run({ note }) {
      await call("Resume", { subscription, note });
      return `Resumed ${subscription}`;
    },
  });
}

function tally(verb, total, noun, outcome, remark) {
  const headline = h("strong", null, `${count(total, noun)} would ${outcome}`);
  return {
    view: h("div.tally", null, headline, remark && note(remark)),
    verb: `${verb} ${count(total, noun)}`,
    possible: Number(total) > 0,
  };
}

function chosen(selection) {
  return selection.all ? "All that are waiting or queued" : ["Message ", mono(selection.id)];
}

export function retry(subscription, selection) {
  confirmChange({
    title: "Retry now",
    lead: [chosen(selection), ": the delay ends now."],
    verb: "Retry",
    async dryRun(_, signal) {
      const request = { subscription, selection, dry_run: true };
      const { retried, embargoed } = await call("Retry", request, signal);
      const left =
        Number(embargoed) > 0 && `Under an embargo, and left alone: ${number(embargoed)}`;
      return tally("Retry", retried, "message", "be due now", left);
    },
    async run({ note }) {
      const { retried } = await call("Retry", { subscription, selection, note });
      return `Retried ${count(retried, "message")}`;
    },
  });
}

export function skip(subscription, selection) {
  confirmChange({
    title: "Skip",
    lead: [chosen(selection), ": no more attempts, unless you redrive it later."],
    verb: "Skip",
    danger: true,
    noteLabel: "Reason, for the dead letters and the audit log",
    async dryRun(_, signal) {
      const { skipped } = await call("Skip", { subscription, selection, dry_run: true }, signal);
      return tally("Skip", skipped, "message", "go to the dead letters");
    },
    async run({ note }) {
      const { skipped } = await call("Skip", { subscription, selection, note });
      return `Skipped ${count(skipped, "message")}`;
    },
  });
}

/** What can be done about one open message, which is nothing while it runs. */
export function messageButtons(subscription, { id, state }) {
  const small = { class: "small" };
  return [
    state === "waiting" && button("Retry now", () => retry(subscription, { id }), small),
    ["waiting", "queued", "ready"].includes(state) &&
      button("Skip", () => skip(subscription, { id }), small),
  ];
}

/** `what` says what the filter chooses. */
export function discard(subscription, filter, what, done) {
  async function sweep(fields, { signal, firstToken, soFar }) {
    const request = (page_token) => ({ subscription, filter, ...fields, page_token });
    let total = 0;
    let start;
    for await (const page of pages("DiscardDeadLetters", request, signal, firstToken)) {
      total += Number(page.discarded);
      start ??= page.start_page_token;
      if (page.next_page_token) soFar?.(total);
    }
    return { total, start };
  }

  confirmChange({
    title: "Discard dead letters",
    lead: what,
    verb: "Discard",
    danger: true,
    async dryRun(_, signal, soFar) {
      const { total, start } = await sweep({ dry_run: true }, { signal, soFar });
      const warning = total > 0 && "This cannot be undone. Any that arrive from now on will stay.";
      return { ...tally("Discard", total, "dead letter", "be removed for good", warning), start };
    },
    async run({ note }, { start }) {
      const { total } = await sweep({ note }, { firstToken: start });
      done?.();
      return `Discarded ${count(total, "dead letter")}`;
    },
  });
}

export function cancelRepair(id) {
  confirmChange({
    title: "Cancel this repair",
    lead: "Running work finishes. All else that is open is passed over.",
    verb: "Cancel the repair",
    danger: true,
    async run({ note }) {
      await call("CancelRepair", { id, note });
      return "Cancelled the repair";
    },
  });
}
