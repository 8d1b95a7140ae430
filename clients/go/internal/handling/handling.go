// Package handling turns what a handler does into verdicts. The worker and the test kit share it,
// so that a handler means the same to both.
package handling

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"
	"unicode/utf8"
)

const maxReasonBytes = 1024

// Kind is one of the protocol's four verdicts.
type Kind int

const (
	Ack Kind = iota
	Nak
	Defer
	Terminate
)

// Scope says what waits with a deferred message.
type Scope int

const (
	ScopeMessage Scope = iota
	ScopeTenant
	ScopeSubscription
)

// Verdict is the answer to one delivery. The zero value is an ack.
type Verdict struct {
	Kind     Kind
	Reason   string
	Delay    time.Duration
	HasDelay bool
	Scope    Scope
	// Fault is the error behind a nak that the handler did not choose.
	Fault error
}

// Choice is an error that names its verdict.
type Choice struct {
	Kind     Kind
	Delay    time.Duration
	HasDelay bool
	Scope    Scope
	Err      error
}

func (c *Choice) Error() string {
	if c.Err == nil {
		return ""
	}
	return c.Err.Error()
}

func (c *Choice) Unwrap() error { return c.Err }

// PerMessage holds the errors of some messages of a batch. It has no Unwrap, since one message's
// choice must not be taken for the batch's.
type PerMessage[M comparable] map[M]error

func (p PerMessage[M]) Error() string { return "PerMessage must be returned as it is" }

func (p PerMessage[M]) verdicts(messages []M) Verdicts {
	verdicts, found := make(Verdicts, len(messages)), 0
	for i, message := range messages {
		if err, ok := p[message]; ok {
			verdicts[i] = Of(err)
			found++
		}
	}
	if found < len(p) {
		// The failure may be that of a copy, whose original must not be acked.
		return Verdicts{Of(errors.New("PerMessage got a message that is not in the batch"))}
	}
	return verdicts
}

// Panic is a panic in a handler.
type Panic struct {
	Value any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// ProgressKey is the context key of a Progressor.
type ProgressKey struct{}

// Progressor takes a handler's reports of progress.
type Progressor interface{ Progress() }

// Run calls the handler of the messages. It returns nil if all are acked, one verdict that stands
// for all, or one for each.
func Run[M comparable](messages []M, handler func() error) (verdicts Verdicts) {
	// This also covers the methods of the error, which may be a nil pointer.
	defer func() {
		if value := recover(); value != nil {
			verdicts = Verdicts{Of(&Panic{Value: value, Stack: debug.Stack()})}
		}
	}()
	switch err := handler().(type) {
	case nil:
		return nil
	case PerMessage[M]:
		return err.verdicts(messages)
	default:
		return Verdicts{Of(err)}
	}
}

// Verdicts is the result of Run.
type Verdicts []Verdict

// For returns the verdict of message i.
func (v Verdicts) For(i int) Verdict {
	switch len(v) {
	case 0:
		return Verdict{}
	case 1:
		return v[0]
	default:
		return v[i]
	}
}

// Of returns the verdict that err stands for.
func Of(err error) Verdict {
	if err == nil {
		return Verdict{}
	}
	reason := cut(err.Error())
	var c *Choice
	if errors.As(err, &c) {
		return Verdict{
			Kind: c.Kind, Reason: reason, Delay: max(c.Delay, 0), HasDelay: c.HasDelay, Scope: c.Scope,
		}
	}
	return Verdict{Kind: Nak, Reason: reason, Fault: err}
}

// cut returns a copy of at most 1 KiB in valid UTF-8, without which no frame could be encoded.
func cut(reason string) string {
	var kept strings.Builder
	for _, r := range reason {
		if kept.Len()+utf8.RuneLen(r) > maxReasonBytes {
			break
		}
		kept.WriteRune(r)
	}
	return kept.String()
}
