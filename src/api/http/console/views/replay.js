// Chooses what to replay.

import { h } from "../lib/dom.js";
import { count, local } from "../lib/format.js";
import { field, form, input, timeInput } from "../parts/forms.js";
import { card } from "../parts/layout.js";
import { startRepair } from "../parts/start-repair.js";

const LABELS = {
  since: "Published since",
  until: "Published until",
  from_sequence: "From sequence",
  to_sequence: "To sequence",
  subject: "Subject",
  ids: "Ids",
};

function plan(subscription, { ids: list = "", ...filter }) {
  const ids = list
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  if (ids.length) filter.ids = ids;
  const shown = { since: local, until: local, ids: (ids) => count(ids.length, "id") };
  const chips = Object.entries(filter).map(([name, value]) =>
    h("span.chip", null, `${LABELS[name]}: `, h("b", null, shown[name]?.(value) ?? value)),
  );
  if (chips.length) startRepair("Replay", subscription, filter, h("span.chips", null, chips));
  else
    startRepair("Replay", subscription, { all: true }, "All that the stream has on its subjects.");
}

export function replayTab(_, subscription) {
  const sequence = { inputmode: "numeric", pattern: "\\d+", title: "A whole number" };
  const text = (name, more) => field(LABELS[name], input({ name, ...more }));
  const time = (name) => field(LABELS[name], timeInput(name));
  const ids = h("textarea", {
    name: "ids",
    rows: 4,
    spellcheck: "false",
    placeholder: "One to a line",
  });
  const lead =
    "Runs messages of the stream again, for this subscription alone. A message must fit all that " +
    "you fill in, and bounds are inclusive. You see a dry run before anything starts.";
  return card(
    "Replay",
    form(
      { class: "padded stack" },
      (values) => plan(subscription, values),
      h("p.lead", null, lead),
      h(
        "div.fields",
        null,
        time("since"),
        time("until"),
        text("from_sequence", sequence),
        text("to_sequence", sequence),
        text("subject", { placeholder: "orders.*.placed" }),
      ),
      field(LABELS.ids, ids),
      h("div", null, h("button.primary", null, "Dry run")),
    ),
  );
}
