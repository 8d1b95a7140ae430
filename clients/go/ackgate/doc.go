// Package ackgate runs workers for Ackgate, a gateway that streams NATS JetStream messages over
// gRPC, and publishes through it.
//
// A [Worker] calls a [Handler] for each delivery. Returning nil acks. An error or a panic naks,
// and [Terminate], [Defer], [DeferFor] and [NakFor] choose the other verdicts. The worker sends
// heartbeats, reconnects, keeps its leases through a broken stream, and drains when its context
// ends. A message can run again after a crash, so use its ID as an idempotency key.
//
// A [Publisher] stores messages. Package ackgatetest runs a handler with no gateway.
package ackgate
