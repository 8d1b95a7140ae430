package ackgate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackgate/ackgate/clients/go/internal/handling"
)

// Handler works on one message. Returning nil acks it. An error or a panic naks it, with its text
// as the reason, unless the error is or wraps one from [Terminate], [Defer], [DeferFor] or [NakFor].
//
// The context has the values of the one given to [Worker.Run]. It ends when the handler returns,
// or when its verdict no longer counts: [context.Cause] then says why.
type Handler func(ctx context.Context, msg *Message) error

// BatchHandler works on one or more messages, in the order of their delivery. Its result is read
// as a [Handler]'s and stands for all of them, unless it comes from [PerMessage].
//
// The context ends when none of the verdicts counts any longer.
type BatchHandler func(ctx context.Context, batch []*Message) error

// The causes with which a handler's context ends early.
var (
	ErrTimedOut   = errors.New("ackgate: the lease timed out")
	ErrLeaseLost  = errors.New("ackgate: this worker no longer holds the lease")
	ErrHandedBack = errors.New("ackgate: the worker is stopping and has handed the message back")
)

// Terminate says that no retry can help. The message becomes a dead letter.
func Terminate(reason error) error {
	return &handling.Choice{Kind: handling.Terminate, Err: reason}
}

// Defer says that something the work needs is not there yet. It spends no attempt, and the message
// comes back after the subscription's backoff.
func Defer(reason error) error {
	return &handling.Choice{Kind: handling.Defer, Err: reason}
}

// DeferFor is [Defer] with a delay in place of the backoff. Zero hands the message back at once.
func DeferFor(delay time.Duration, reason error) error {
	return &handling.Choice{Kind: handling.Defer, Delay: delay, HasDelay: true, Err: reason}
}

// DeferScope says what waits for as long as a deferred message does. After a 429, for example:
//
//	return ackgate.ScopeTenant.DeferFor(retryAfter, err)
type DeferScope int

const (
	// ScopeMessage is the message alone, as with [Defer] and [DeferFor].
	ScopeMessage = DeferScope(handling.ScopeMessage)
	// ScopeTenant is all messages of its tenant.
	ScopeTenant = DeferScope(handling.ScopeTenant)
	// ScopeSubscription is all messages of its subscription.
	ScopeSubscription = DeferScope(handling.ScopeSubscription)
)

// Defer is [Defer] for all messages of the scope.
func (s DeferScope) Defer(reason error) error {
	return s.choose(handling.Choice{Err: reason})
}

// DeferFor is [DeferFor] for all messages of the scope.
func (s DeferScope) DeferFor(delay time.Duration, reason error) error {
	return s.choose(handling.Choice{Delay: delay, HasDelay: true, Err: reason})
}

func (s DeferScope) choose(c handling.Choice) error {
	if s < ScopeMessage || s > ScopeSubscription {
		return fmt.Errorf("ackgate: %d is not a DeferScope", s)
	}
	c.Kind, c.Scope = handling.Defer, handling.Scope(s)
	return &c
}

// NakFor spends an attempt, as any error does, with a delay in place of the backoff.
func NakFor(delay time.Duration, reason error) error {
	return &handling.Choice{Kind: handling.Nak, Delay: delay, HasDelay: true, Err: reason}
}

// PerMessage gives each message of a batch its own verdict. Those that are not in errs are acked.
// Return it as it is. If it is wrapped, or has a key that is not in the batch, it naks them all.
func PerMessage(errs map[*Message]error) error {
	return handling.PerMessage[*Message](errs)
}

// Progress restarts the timeout of the message, or of the whole batch, that ctx was made for.
// It does not wait for the network. With a context that is not a handler's it does nothing.
func Progress(ctx context.Context) {
	if p, ok := ctx.Value(handling.ProgressKey{}).(handling.Progressor); ok {
		p.Progress()
	}
}
