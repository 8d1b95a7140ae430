// Posts each message of the subscription `webhooks` to its tenant's endpoint, WEBHOOK_URL/TENANT.

import { Worker } from "ackgate";

import { send } from "./send.js";

const address = process.env.WEBHOOK_URL ?? "";
const url = URL.canParse(address) ? new URL(address) : undefined;
if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
  console.error("Set WEBHOOK_URL to an http or https URL, with no user name or password.");
  process.exit(2);
}

/** A real sender would look the endpoint up. A tenant's name may be any text, so it is encoded. */
function endpointOf(base: URL, tenant = ""): URL {
  const endpoint = new URL(base);
  endpoint.pathname = `${base.pathname.replace(/\/$/, "")}/${encodeURIComponent(tenant)}`;
  return endpoint;
}

const worker = new Worker();
worker.handle("webhooks", { concurrency: 16 }, (message) =>
  send(endpointOf(url, message.tenant), message),
);
await worker.run();
