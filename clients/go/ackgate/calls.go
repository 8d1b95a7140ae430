package ackgate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ackgate/ackgate/clients/go/internal/handling"
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// call is one call of the handler, and the context that it gets.
type call struct {
	context.Context
	cancel context.CancelCauseFunc
	owner  *leases
	// The owner's lock guards these two.
	leases []*lease
	live   int
	// Spares a call with one message an allocation.
	first [1]*lease
}

func (c *call) Value(key any) any {
	if _, ok := key.(handling.ProgressKey); ok {
		return c
	}
	return c.Context.Value(key)
}

// String keeps a printed context from showing, and racing with, the worker's state.
func (c *call) String() string { return fmt.Sprint(c.Context) }

func (c *call) Progress() {
	l := c.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lease := range c.leases {
		if lease.state == live && !lease.progressQueued {
			lease.progressQueued = true
			l.progress = append(l.progress, lease)
			l.wakeSender()
		}
	}
}

// dispatch starts a runner if a call is due. It needs the lock.
//
// One runner starts at a time, and starts the next once it has its messages. So slow handlers fan
// out at once, and quick ones share a goroutine.
func (l *leases) dispatch() {
	if !l.starting && l.running < l.handler.concurrency && l.due() {
		l.starting = true
		l.running++
		l.runners.Go(l.runCalls)
	}
}

// due reports whether a call can begin. If a batch has yet to wait, it sees to a later dispatch.
// It needs the lock.
func (l *leases) due() bool {
	if len(l.queue) == 0 {
		return false
	}
	if len(l.queue) >= l.enough || l.draining {
		return true
	}
	// The gateway could not fill this batch while the last one held its slots.
	left := l.handler.batchWait - min(time.Since(l.queue[0].arrived), time.Since(l.freeSince))
	// A timer that is set already was for an earlier time, and so fires soon enough.
	if left > 0 && l.batchTime == nil {
		l.batchTime = time.AfterFunc(left, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.batchTime = nil
			l.dispatch()
		})
	}
	return left <= 0
}

// runCalls is a runner: it calls the handler until no call is due.
func (l *leases) runCalls() {
	var unfinished *call
	defer func() {
		if unfinished != nil {
			l.log.Error(errGoexit.Error())
			l.mu.Lock()
			l.end(unfinished, handling.Verdicts{handling.Of(errGoexit)})
		}
		l.running--
		l.dispatch()
		l.mu.Unlock()
	}()

	var messages []*Message
	l.mu.Lock()
	l.starting = false
	for l.due() {
		var c *call
		c, messages = l.begin(messages[:0])
		l.dispatch()
		l.mu.Unlock()

		unfinished = c
		verdicts := l.invoke(c, messages)
		unfinished = nil
		clear(messages)

		l.mu.Lock()
		l.end(c, verdicts)
	}
}

// begin takes the next call off the queue, and appends its messages. It needs the lock.
func (l *leases) begin(messages []*Message) (*call, []*Message) {
	n := min(len(l.queue), l.handler.batchSize)
	c := &call{owner: l, live: n}
	c.Context, c.cancel = context.WithCancelCause(l.base)
	c.leases = append(c.first[:0], l.queue[:n]...)
	clear(l.queue[:n])
	l.queue = l.queue[n:]
	for _, lease := range c.leases {
		messages = append(messages, lease.message)
		lease.message, lease.call = nil, c
	}
	return c, messages
}

func (l *leases) invoke(c *call, messages []*Message) handling.Verdicts {
	verdicts := handling.Run(messages, func() error {
		if l.handler.batch != nil {
			// A slice of its own, which it may sort or keep.
			return l.handler.batch(c, slices.Clone(messages))
		}
		return l.handler.single(c, messages[0])
	})
	for i, v := range verdicts {
		if v.Fault != nil {
			l.logFault(c, messages[i], v.Fault)
		}
	}
	return verdicts
}

// logFault leaves out the error's text, which often quotes the payload. The gateway gets that.
func (l *leases) logFault(c *call, about *Message, fault error) {
	if p, ok := fault.(*handling.Panic); ok {
		l.log.ErrorContext(c, "the handler panicked",
			"message", about, "type", fmt.Sprintf("%T", p.Value), "stack", string(p.Stack))
	} else if c.Err() == nil {
		l.log.WarnContext(c, "the handler failed", "message", about, "type", fmt.Sprintf("%T", fault))
	}
}

// end takes a call's verdicts. It needs the lock.
func (l *leases) end(c *call, verdicts handling.Verdicts) {
	c.cancel(nil)
	if l.handler.batch != nil && l.running == l.handler.concurrency {
		l.freeSince = time.Now()
	}
	for i, lease := range c.leases {
		l.finish(lease, encodeVerdict(verdicts.For(i)))
	}
	l.wakeSender()
}
