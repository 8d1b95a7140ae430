// A message's bytes, as JSON, text or hex.

import { h, patch } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { button } from "./forms.js";
import { card, empty } from "./layout.js";

// The most bytes that each form shows. A download has all of them.
const LIMITS = { JSON: 128 << 10, Text: 128 << 10, Hex: 16 << 10 };
const DEEPEST_INDENT = 32;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

function decode(bytes, fatal) {
  return new TextDecoder("utf-8", { fatal, ignoreBOM: true }).decode(bytes);
}

function formsOf(bytes) {
  const forms = ["Hex", "Text"];
  try {
    const text = decode(bytes, true);
    forms.reverse();
    if (bytes.length <= LIMITS.JSON) {
      JSON.parse(text.trim());
      forms.unshift("JSON");
    }
  } catch {
    // It has no better form than those found so far.
  }
  return forms;
}

/** Lays out the text's own tokens. Parsing would round large numbers and drop repeated keys. */
function json(bytes) {
  const tokens = decode(bytes).match(JSON_TOKEN);
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return tokens.map((token, n) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    const kind = tokens[n + 1] === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    return h("span", { class: `json-${kind}` }, token);
  });
}

function hex(bytes) {
  const digits = (value, width) => value.toString(16).padStart(width, "0");
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = [...bytes.subarray(offset, offset + 16)];
    const codes = row.map((byte) => digits(byte, 2)).join(" ");
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    lines.push(`${digits(offset, 8)}  ${codes.padEnd(47)}  ${letters.join("")}`);
  }
  return lines.join("\n");
}

const RENDERERS = { JSON: json, Text: (bytes) => decode(bytes), Hex: hex };

function download(bytes, name) {
  // With any other type, a browser might show it as a page of this origin.
  const address = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export function payloadCard(base64, fileName) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  if (!bytes.length) return card("Payload", empty("The payload is empty"));
  const forms = formsOf(bytes);
  const body = h("div");
  const switcher = h("div.switcher", { role: "group", "aria-label": "Show as" });

  function show(chosen) {
    const limit = LIMITS[chosen];
    const rest = `This is the first ${size(limit)}. The download has all of it.`;
    const content = RENDERERS[chosen](bytes.subarray(0, limit));
    patch(
      switcher,
      forms.map((name) => button(name, () => show(name), { "aria-pressed": `${name === chosen}` })),
    );
    patch(
      body,
      h(
        "pre",
        { "data-key": chosen, class: chosen === "Hex" && "unwrapped", tabindex: 0 },
        content,
      ),
      bytes.length > limit && h("p.footnote", null, rest),
    );
  }

  show(forms[0]);
  return card("Payload", body, [
    h("span.note", null, size(bytes.length)),
    switcher,
    button("Download", () => download(bytes, fileName), { class: "small" }),
  ]);
}
