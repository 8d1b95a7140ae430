// Posts each message of the subscription `webhooks` to WEBHOOK_URL.

import { Worker } from "ackgate";

import { send } from "./send.js";

const address = process.env.WEBHOOK_URL ?? "";
const url = URL.canParse(address) ? new URL(address) : undefined;
if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
  console.error("Set WEBHOOK_URL to an http or https URL, with no user name or password.");
  process.exit(2);
}

await new Worker().handle("webhooks", { concurrency: 16 }, (message) => send(url, message)).run();
