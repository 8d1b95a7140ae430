import assert from "node:assert/strict";
import { test } from "node:test";

import { resolveEndpoint } from "../src/endpoint.js";

test("a server is HOST:PORT or a URL", () => {
  const cases = [
    ["", "127.0.0.1:7420", false],
    [" Gateway_1 ", "gateway_1:7420", false],
    ["[::1]:9", "[::1]:9", false],
    ["http://gw/", "gw:80", false],
    ["https://gw", "gw:443", true],
  ] as const;
  for (const [server, ...expected] of cases) {
    const { address, tls } = resolveEndpoint({ server }, {});
    assert.deepEqual([address, tls], expected);
  }
});

test("a wrong server or token is refused without being quoted", () => {
  const servers = ["nats://secret", "me:secret@gw:1", "secret:0", "secret:70000", "gw/secret"];
  for (const options of [...servers.map((server) => ({ server })), { token: "secret\nx" }]) {
    assert.throws(() => resolveEndpoint(options, {}), /^TypeError: the \w+ must be (?!.*secret)/);
  }
});

test("an option comes before the environment", () => {
  const env = { ACKGATE_SERVER: "a:1", ACKGATE_TOKEN: "t\n", ACKGATE_CA_FILE: __filename };
  const summary = (options: object) => {
    const { address, token, tls } = resolveEndpoint(options, env);
    return [address, token, tls];
  };
  assert.deepEqual(summary({}), ["a:1", "t", true]);
  assert.deepEqual(summary({ server: "b:2", token: "", caFile: "" }), ["b:2", "", false]);
});

test("TLS files must exist, and a certificate needs its key", () => {
  assert.throws(() => resolveEndpoint({ caFile: "missing.pem" }, {}), /ENOENT.*missing\.pem/);
  assert.throws(() => resolveEndpoint({ certFile: __filename }, {}), /go together/);
});
