/** One subscription as the handlers' thread sees it: joins its port to its runner. */

import type { MessagePort } from "node:worker_threads";

import { WorkerError } from "./errors.js";
import { Holdings } from "./holdings.js";
import type { Logger } from "./logger.js";
import type { Runner } from "./runners.js";
import type { Command, Opening, Report, State } from "./streams/port.js";

export interface Registration {
  opening: Opening;
  makeRunner: (holdings: Holdings) => Runner;
}

export interface Observer {
  logger: Logger;
  stateChanged(subscription: string, state: State): void;
}

export class Link {
  readonly holdings: Holdings;
  state: State = "stopped";
  /** Why it stopped, if not for being told to. */
  error: Error | undefined;
  readonly #port: MessagePort;
  readonly #observer: Observer;
  readonly #runner: Runner;

  constructor({ opening, makeRunner }: Registration, port: MessagePort, observer: Observer) {
    this.#port = port;
    this.#observer = observer;
    const send = port.postMessage.bind(port);
    this.holdings = new Holdings(opening.subscription, send, observer.logger);
    this.#runner = makeRunner(this.holdings);
  }

  start(): void {
    this.#port.on("message", (report: Report) => {
      if (this.state !== "stopped") this.#receive(report);
    });
    this.#enter("connecting");
  }

  /** Takes no more deliveries, and stops once all that is held has been answered. */
  drain(): void {
    if (this.state === "stopped") return;
    this.tell({ kind: "drain" });
    this.#runner.drain?.();
    this.#enter("draining");
  }

  tell(command: Command): void {
    this.holdings.flush();
    this.#port.postMessage(command);
  }

  stop(error?: Error): void {
    if (this.state === "stopped") return;
    this.error = error;
    this.#port.close();
    this.#cancel("the worker has stopped");
    this.#log("info", "stopped");
    this.#enter("stopped");
  }

  #receive(report: Report): void {
    switch (report.kind) {
      case "deliveries":
        this.#runner.submit(this.holdings.accept(report.frame));
        break;
      case "cancel":
        this.#cancel(report.why, report.leases);
        break;
      case "ready":
      case "connecting":
        if (report.kind === "ready") this.#runner.limit?.(report.limit);
        if (this.state !== "draining") this.#enter(report.kind);
        break;
      case "log":
        this.#log(report.level, report.line);
        break;
      case "stopped": {
        const { refusal } = report;
        const { subscription } = this.holdings;
        this.stop(refusal && new WorkerError(subscription, refusal.code, refusal.reason));
        break;
      }
    }
  }

  #cancel(why: string, leases?: string[]): void {
    if (this.holdings.cancel(why, leases).length > 0) this.#runner.cancelled(why);
  }

  #enter(state: State): void {
    this.state = state;
    this.#observer.stateChanged(this.holdings.subscription, state);
  }

  #log(level: keyof Logger, line: string): void {
    this.#observer.logger[level](`${this.holdings.subscription}: ${line}`);
  }
}
