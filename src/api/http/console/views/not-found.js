import { h } from "../lib/dom.js";
import { empty, heading } from "../parts/layout.js";
import { link } from "../parts/text.js";

export function nothingHere() {
  const advice = link("#/", "Go to the overview");
  return h("div.card", null, empty("There is nothing at this address", advice, "search"));
}

export const notFoundView = () => [heading("Not found"), nothingHere()];
