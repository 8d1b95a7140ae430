/** Where the gateway is and how to be let in: address, token and TLS. */

import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { domainToASCII } from "node:url";

export interface ConnectionOptions {
  /**
   * `HOST:PORT`, `http://HOST:PORT`, or `https://HOST:PORT` for TLS.
   * By default `ACKGATE_SERVER`, else `127.0.0.1:7420`.
   */
  server?: string | undefined;
  /** By default `ACKGATE_TOKEN`. */
  token?: string | undefined;
  /** Turns TLS on, with these roots. By default `ACKGATE_CA_FILE`. */
  caFile?: string | undefined;
  /** With `keyFile`, turns mutual TLS on. By default `ACKGATE_CERT_FILE`. */
  certFile?: string | undefined;
  /** By default `ACKGATE_KEY_FILE`. */
  keyFile?: string | undefined;
}

/** Plain data, so that it can be sent to a thread. What is not set is empty. */
export interface Endpoint {
  host: string;
  address: string;
  token: string;
  tls: boolean;
  caFile: string;
  certFile: string;
  keyFile: string;
}

// Not `URL`, which takes the host of HOST:PORT for a scheme, and drops port 80.
const SERVER = /^(?:(https?):\/\/)?(?:\[([\da-f:.]+)\]|([^\s:/?#@[\]]+))(?::(\d{1,5}))?\/?$/;
const DEFAULT_PORTS: Record<string, number> = { "": 7420, http: 80, https: 443 };

/** Fills in what is missing from the environment, and throws on a mistake. */
export function resolveEndpoint(options: ConnectionOptions, env = process.env): Endpoint {
  if (typeof options !== "object") {
    throw new TypeError('give the settings as an object, as in { server: "localhost:7420" }');
  }
  const server = [options.server, env.ACKGATE_SERVER].find(Boolean) ?? "127.0.0.1:7420";
  const [, scheme = "", ipv6, name = "", given] = SERVER.exec(server.trim().toLowerCase()) ?? [];
  const host = ipv6 ?? domainToASCII(name);
  const port = Number(given ?? DEFAULT_PORTS[scheme]);
  if (!host || port < 1 || port > 65535) {
    // The address is not quoted, since a wrong one may hold a password.
    throw new TypeError("the server must be HOST:PORT, http://HOST:PORT or https://HOST:PORT");
  }

  const token = (options.token ?? env.ACKGATE_TOKEN ?? "").trim();
  // gRPC would refuse it too, but with the token in its error.
  if (!/^[ -~]*$/.test(token)) throw new TypeError("the token must be printable ASCII");

  const caFile = file(options.caFile ?? env.ACKGATE_CA_FILE);
  const certFile = file(options.certFile ?? env.ACKGATE_CERT_FILE);
  const keyFile = file(options.keyFile ?? env.ACKGATE_KEY_FILE);
  if (!certFile !== !keyFile) {
    throw new TypeError("certFile (ACKGATE_CERT_FILE) and keyFile (ACKGATE_KEY_FILE) go together");
  }

  const address = `${ipv6 ? `[${host}]` : host}:${port}`;
  const tls = scheme === "https" || Boolean(caFile || certFile);
  return { host, address, token, tls, caFile, certFile, keyFile };
}

function file(name: string | undefined): string {
  if (!name) return "";
  // So that a wrong name is an error at once, and not a worker that never connects.
  readFileSync(name);
  return resolve(name);
}
