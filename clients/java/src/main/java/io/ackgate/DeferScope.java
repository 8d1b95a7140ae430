package io.ackgate;

/** What waits for as long as a deferred message does. */
public enum DeferScope {
  /** Nothing else. */
  MESSAGE,
  /** All messages of its tenant, as after a 429 from that tenant's endpoint. */
  TENANT,
  /** All messages of its subscription. */
  SUBSCRIPTION
}
