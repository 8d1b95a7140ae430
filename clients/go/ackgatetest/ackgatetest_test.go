package ackgatetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ackgate/ackgate/clients/go/ackgate"
)

func TestVerdicts(t *testing.T) {
	why := errors.New("why")
	for name, c := range map[string]struct {
		err  error
		want Outcome
	}{
		"nil":       {nil, Outcome{Verdict: Ack}},
		"error":     {why, Outcome{Verdict: Nak, Reason: "why"}},
		"terminate": {ackgate.Terminate(why), Outcome{Verdict: Terminate, Reason: "why"}},
		"no reason": {ackgate.Defer(nil), Outcome{Verdict: Defer}},
		"nak with a delay": {
			ackgate.NakFor(time.Minute, why),
			Outcome{Verdict: Nak, Reason: "why", Delay: time.Minute, HasDelay: true},
		},
		"negative delay": {ackgate.DeferFor(-time.Second, nil), Outcome{Verdict: Defer, HasDelay: true}},
		"a tenant's defer": {
			ackgate.ScopeTenant.DeferFor(time.Minute, why),
			Outcome{Verdict: Defer, Reason: "why", Delay: time.Minute, HasDelay: true, Scope: ackgate.ScopeTenant},
		},
		"a subscription's defer": {
			ackgate.ScopeSubscription.Defer(nil), Outcome{Verdict: Defer, Scope: ackgate.ScopeSubscription},
		},
		"no such scope": {
			ackgate.DeferScope(7).Defer(why), Outcome{Verdict: Nak, Reason: "ackgate: 7 is not a DeferScope"},
		},
		"wrapped": {
			fmt.Errorf("charging: %w", ackgate.Terminate(why)),
			Outcome{Verdict: Terminate, Reason: "charging: why"},
		},
		"the outer choice wins": {
			ackgate.Terminate(ackgate.Defer(why)), Outcome{Verdict: Terminate, Reason: "why"},
		},
		"not UTF-8": {errors.New("a\xffb"), Outcome{Verdict: Nak, Reason: "a\uFFFDb"}},
		"cut between characters": {
			errors.New(strings.Repeat("€", 1000)), Outcome{Verdict: Nak, Reason: strings.Repeat("€", 341)},
		},
	} {
		handler := func(context.Context, *ackgate.Message) error { return c.err }
		if got := Run(t.Context(), handler, &ackgate.Message{}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
	if !errors.Is(ackgate.Terminate(why), why) {
		t.Error("a verdict hides its reason from errors.Is")
	}
}

func TestPanicsNak(t *testing.T) {
	for text, handler := range map[string]ackgate.Handler{
		"panic: boom": func(context.Context, *ackgate.Message) error { panic("boom") },
		"panic: EOF":  func(context.Context, *ackgate.Message) error { panic(ackgate.Terminate(io.EOF)) },
		"nil pointer": func(context.Context, *ackgate.Message) error { return (*fs.PathError)(nil) },
	} {
		got := Run(t.Context(), handler, &ackgate.Message{})
		if got.Verdict != Nak || !strings.Contains(got.Reason, text) {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestVerdictsOfABatch(t *testing.T) {
	type batch = []*ackgate.Message
	only := func(msg *ackgate.Message) error {
		return ackgate.PerMessage(map[*ackgate.Message]error{msg: ackgate.Terminate(nil)})
	}
	for name, c := range map[string]struct {
		handler func(batch) error
		want    []Verdict
	}{
		"one for all": {func(batch) error { return ackgate.Defer(nil) }, []Verdict{Defer, Defer}},
		"no failures": {func(batch) error { return ackgate.PerMessage(nil) }, []Verdict{Ack, Ack}},
		"one fails":   {func(b batch) error { return only(b[0]) }, []Verdict{Terminate, Ack}},
		"reordered":   {func(b batch) error { slices.Reverse(b); return only(b[0]) }, []Verdict{Ack, Terminate}},
		"a copy":      {func(b batch) error { other := *b[0]; return only(&other) }, []Verdict{Nak, Nak}},
		"wrapped":     {func(b batch) error { return errors.Join(io.EOF, only(b[0])) }, []Verdict{Nak, Nak}},
	} {
		handler := func(_ context.Context, b batch) error { return c.handler(b) }
		var got []Verdict
		for _, outcome := range RunBatch(t.Context(), handler, &ackgate.Message{}, &ackgate.Message{}) {
			got = append(got, outcome.Verdict)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func ExampleRun() {
	transcode := func(ctx context.Context, msg *ackgate.Message) error {
		for range 3 {
			if err := ctx.Err(); err != nil {
				return err
			}
			ackgate.Progress(ctx)
		}
		return nil
	}
	ctx, loseLease := context.WithCancel(context.Background())
	outcome := Run(ctx, transcode, &ackgate.Message{ID: "film-1"})
	fmt.Println(outcome.Verdict, outcome.Progress)

	loseLease()
	fmt.Println(Run(ctx, transcode, &ackgate.Message{ID: "film-1"}).Reason)
	// Output:
	// ack 3
	// context canceled
}
