/** The entry point of the thread that keeps a worker's streams. */

import { workerData } from "node:worker_threads";

import type { ThreadData } from "./port.js";
import { Subscription } from "./subscription.js";

const { endpoint, subscriptions } = workerData as ThreadData;
for (const { opening, port } of subscriptions) new Subscription(endpoint, opening, port).connect();
