/** Turns an endpoint into what gRPC needs. */

import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";

import { type ChannelOptions, ChannelCredentials, Metadata } from "@grpc/grpc-js";

import type { Endpoint } from "./endpoint.js";

const OPTIONS: ChannelOptions = {
  // Otherwise a new channel could be given the dead connection that it is meant to replace.
  "grpc.use_local_subchannel_pool": 1,
  // gRPC's own backoff grows to two minutes, which would outlast the gateway's absence.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.keepalive_time_ms": 30_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  "grpc.service_config_disable_resolution": 1,
  // The default of 64 KiB costs a round trip for each 64 KiB of payloads.
  "grpc-node.flow_control_window": 4 << 20,
};

/** The arguments of a client with a connection of its own. Reads the TLS files afresh. */
export function channelTo(
  endpoint: Endpoint,
  maxReceiveBytes = 4 << 20,
): [string, ChannelCredentials, ChannelOptions] {
  // Without the scheme, a host named "unix" or "dns" would be taken for one.
  const target = `dns:${endpoint.address}`;
  const options: ChannelOptions = {
    ...OPTIONS,
    "grpc.max_receive_message_length": maxReceiveBytes,
  };
  if (!endpoint.tls) return [target, ChannelCredentials.createInsecure(), options];

  // gRPC would send an IP address as the TLS server name, which RFC 6066 forbids and Node warns
  // of. So a reserved name is sent, and the certificate is still checked against the host.
  if (isIP(endpoint.host)) options["grpc.ssl_target_name_override"] = "ackgate.invalid";
  const read = (file: string) => (file ? readFileSync(file) : null);
  const credentials = ChannelCredentials.createSsl(
    read(endpoint.caFile),
    read(endpoint.keyFile),
    read(endpoint.certFile),
    { checkServerIdentity: (_, certificate) => checkServerIdentity(endpoint.host, certificate) },
  );
  return [target, credentials, options];
}

export function metadataOf(endpoint: Endpoint, { waitForReady = false } = {}): Metadata {
  const metadata = new Metadata({ waitForReady });
  if (endpoint.token) metadata.set("authorization", `Bearer ${endpoint.token}`);
  return metadata;
}
