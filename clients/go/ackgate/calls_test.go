package ackgate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
)

func TestAHandlersContext(t *testing.T) {
	type key struct{}
	g := newScripted(t)
	js := g.handle()
	g.run(context.WithValue(t.Context(), key{}, "value"))
	s := g.next().ready()

	j := s.begin(js, "a")
	equal(t, j.ctx.Value(key{}), "value")
	child, cancel := context.WithCancel(j.ctx)
	defer cancel()
	Progress(child)
	s.expect("progress a")
	j.result <- nil
	s.expect("ack a")
	equal(t, child.Err(), context.Canceled)

	Progress(j.ctx)
	Progress(t.Context())
	s.begin(js, "b").result <- nil
	s.expect("ack b")
}

func TestATimedOutHandlerKeepsItsSlotUntilItReturns(t *testing.T) {
	g := newScripted(t)
	js := g.handle(WithConcurrency(2))
	s := g.start()
	hung := s.begin(js, "a")
	s.revoke("a", late)
	equal(t, hung.cause(t), ErrTimedOut)

	s.begin(js, "b").result <- nil
	s.expect("ack b")
	hung.result <- nil
	s.expect("hand back a")
}

func TestAHandlerWhoseLeaseIsLostLowersTheLimit(t *testing.T) {
	g := newScripted(t)
	js := g.handle(WithConcurrency(2))
	s := g.start()
	j := s.begin(js, "a")
	s.revoke("a", notHeld)
	equal(t, j.cause(t), ErrLeaseLost)
	s.expect("limit 1")
	j.result <- nil
	s.expect("limit 2")
}

func TestADeliveryRevokedInItsOwnFrameNeverRuns(t *testing.T) {
	g := newScripted(t)
	js := g.handle()
	s := g.start()
	s.send(&pb.WorkResponse{
		Deliveries: deliveries("a"), Revoked: []*pb.Revocation{{Lease: "a", Reason: late}},
	})
	s.expect("hand back a")
	equal(t, s.begin(js, "b").ids, []string{"b"})
}

func TestFaultsNakAndAreLoggedWithoutTheirText(t *testing.T) {
	var log bytes.Buffer
	g := newScripted(t, WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	g.worker.Handle("billing", func(_ context.Context, msg *Message) error {
		switch msg.ID {
		case "panic":
			panic(string(msg.Payload))
		case "exit":
			runtime.Goexit()
		}
		return errors.New(string(msg.Payload))
	})
	s := g.start()
	s.deliver("panic", "exit", "error")
	s.expect("nak panic: panic: secret", "nak exit: "+errGoexit.Error(), "nak error: secret")
	g.leave(s)

	for text, want := range map[string]bool{"secret": false, "calls_test.go": true, "id=error": true} {
		if strings.Contains(log.String(), text) != want {
			t.Errorf("%q in the log is not %v:\n%s", text, want, &log)
		}
	}
}

func TestManyLongReasonsAreSplitOverFrames(t *testing.T) {
	const count = 5000
	reason := errors.New(strings.Repeat("x", 2000))
	fail := func(context.Context, []*Message) error { return reason }
	config := handlerConfig{batch: fail, batchSize: count, concurrency: 1}
	l := newLeases(t.Context(), "billing", config, slog.Default())
	a, _ := l.attach()
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint(i)
	}
	l.receive(a, decoded(t, &pb.WorkResponse{Deliveries: deliveries(ids...)}))
	l.runners.Wait()

	var outcomes []int
	for len(l.sendable) > 0 {
		<-l.sendable
		frame, _ := l.nextFrame(a)
		equal(t, proto.Size(frame) < 4<<20, true)
		outcomes = append(outcomes, len(frame.Outcomes))
	}
	equal(t, outcomes, []int{2000, 2000, 1000})
	l.receive(a, decoded(t, &pb.WorkResponse{Recorded: ids}))
	equal(t, l.heldCount(), 0)
}

func TestEachPartialBatchStartsAfterItsWait(t *testing.T) {
	const wait = 50 * time.Millisecond
	g := newScripted(t)
	js := g.handleBatch(10, wait)
	s := g.start()
	for _, id := range []string{"a", "b"} {
		before := time.Now()
		j := s.begin(js, id)
		equal(t, time.Since(before) >= wait, true)
		j.result <- nil
		s.expect("ack " + id)
	}
}

func TestABatchDoesNotWaitForMoreThanTheGatewayWillSend(t *testing.T) {
	g := newScripted(t)
	js := g.handleBatch(10, time.Hour)
	g.run(t.Context())
	s := g.next()
	s.send(&pb.WorkResponse{Ready: &pb.Ready{MaxInFlight: 2}})
	s.deliver("a")
	equal(t, s.begin(js, "b").ids, []string{"a", "b"})
}

func TestALeaseRevokedWhileItsBatchFillsLeavesIt(t *testing.T) {
	g := newScripted(t)
	js := g.handleBatch(2, time.Hour)
	s := g.start()
	s.deliver("a")
	s.revoke("a", late)
	s.expect("hand back a")
	s.deliver("b")
	equal(t, s.begin(js, "c").ids, []string{"b", "c"})
}

func TestABatchIsCancelledWithItsLastLease(t *testing.T) {
	g := newScripted(t)
	js := g.handleBatch(2, time.Hour)
	s := g.start()
	s.deliver("a")
	j := s.begin(js, "b")
	s.revoke("a", notHeld)
	s.expect("limit 1")
	equal(t, j.ctx.Err(), nil)
	Progress(j.ctx)
	s.expect("progress b")
	s.revoke("b", late)
	equal(t, j.cause(t), ErrTimedOut)
}
