import { h } from "../lib/dom.js";
import { field, form, input } from "../parts/forms.js";
import { notice } from "../parts/layout.js";

export function signInView(refused, signIn) {
  const secret = input({
    name: "secret",
    type: "password",
    required: true,
    // A browser refuses to send anything else in a header.
    pattern: "\\s*[!-~][ -~]*\\s*",
    title: "A token's secret is ASCII text",
  });
  return form(
    { class: "card stack sign-in" },
    ({ secret }) => signIn(secret.trim()),
    h("h1", null, "Sign in"),
    h("p.lead", null, "This gateway needs a token. It is kept in this tab until you close it."),
    refused && h("div", { role: "alert" }, notice("bad", "The gateway does not know that token.")),
    field("Token", secret),
    h("button.primary", null, "Sign in"),
  );
}
