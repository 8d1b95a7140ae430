import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { span } from "../lib/format.js";
import { statusOf } from "../lib/status.js";
import { measured } from "../parts/health.js";
import { card } from "../parts/layout.js";
import { fromStatus, live } from "../parts/live.js";
import { figure, none, sentence } from "../parts/text.js";

const MANAGERS = {
  file: "These come from the gateway's configuration file. Defaults are filled in.",
  apply: "These are changed with `ackgate apply`. Defaults are filled in.",
};

function line(text) {
  const [, key, rest] = /^([\w.]+(?= = ))?(.*)$/s.exec(text);
  return [key && h("span.json-name", null, key), `${rest}\n`];
}

function ledger(s) {
  return h(
    "dl.figures",
    null,
    figure("Done ids", measured(s, "dedupe_ids")),
    figure("Dedupe window covered", s.dedupe_window ? span(parseFloat(s.dedupe_window)) : none()),
    figure("Keys with a version", measured(s, "keys")),
  );
}

export function settingsTab({ signal }, subscription) {
  const settings = live(signal, {
    load: (signal) => call("GetSettings", { subscription }, signal),
    interval: 10_000,
    draw: ({ settings, managed_by }) => [
      h("pre", { tabindex: 0 }, settings.trimEnd().split("\n").map(line)),
      h("p.footnote", null, sentence(MANAGERS[managed_by] ?? `Managed by ${managed_by}.`)),
    ],
  });
  const held = fromStatus(signal, () => statusOf(subscription) && ledger(statusOf(subscription)));
  return [card("Settings", settings.node), card("Ledger", held.node)];
}
