// Package ackgatetest runs a handler with no gateway, and returns the verdict that a worker would
// have sent.
package ackgatetest

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ackgate/ackgate/clients/go/ackgate"
	"github.com/ackgate/ackgate/clients/go/internal/handling"
)

// Verdict is a handler's answer.
type Verdict string

const (
	Ack       Verdict = "ack"
	Nak       Verdict = "nak"
	Defer     Verdict = "defer"
	Terminate Verdict = "terminate"
)

var verdicts = [...]Verdict{
	handling.Ack: Ack, handling.Nak: Nak, handling.Defer: Defer, handling.Terminate: Terminate,
}

// Outcome is what the gateway would have been told of one message. Outcomes compare with ==.
type Outcome struct {
	Verdict Verdict
	Reason  string
	// Delay counts if HasDelay is set. Otherwise the subscription's backoff decides.
	Delay    time.Duration
	HasDelay bool
	// Progress is how many times the handler called [ackgate.Progress].
	Progress int
	// Scope is that of a defer.
	Scope ackgate.DeferScope
}

// Run calls the handler with a copy of msg, whose Attempt is 1 if not set. Cancel ctx to act out
// the loss of the lease.
func Run(ctx context.Context, handler ackgate.Handler, msg *ackgate.Message) Outcome {
	return RunBatch(ctx, func(ctx context.Context, batch []*ackgate.Message) error {
		return handler(ctx, batch[0])
	}, msg)[0]
}

// RunBatch is [Run] for a batch. It returns an outcome for each message.
func RunBatch(ctx context.Context, handler ackgate.BatchHandler, batch ...*ackgate.Message) []Outcome {
	copies := make([]*ackgate.Message, len(batch))
	for i, original := range batch {
		msg := *original
		msg.Payload, msg.Headers = slices.Clone(msg.Payload), slices.Clone(msg.Headers)
		msg.Attempt = max(msg.Attempt, 1)
		copies[i] = &msg
	}
	progress := &counter{}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, handling.ProgressKey{}, progress))
	defer cancel()
	results := handling.Run(copies, func() error { return handler(ctx, slices.Clone(copies)) })

	outcomes := make([]Outcome, len(batch))
	for i := range outcomes {
		v := results.For(i)
		outcomes[i] = Outcome{
			Verdict: verdicts[v.Kind], Reason: v.Reason, Delay: v.Delay, HasDelay: v.HasDelay,
			Progress: int(progress.Load()), Scope: ackgate.DeferScope(v.Scope),
		}
	}
	return outcomes
}

type counter struct{ atomic.Int64 }

func (c *counter) Progress() { c.Add(1) }
