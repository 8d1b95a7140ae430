package ackgate

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
)

const (
	silentIntervals = 3
	// Connecting takes what it takes, however short the heartbeat is.
	shortestReadyTimeout    = 5 * time.Second
	readyTimeoutWhenLeaving = time.Second
	quietTimeout            = time.Second
)

var errSilent = errors.New("the gateway has gone silent")

// stream is one Work call, from its connection to its status. One goroutine reads and another
// writes. Neither runs a handler, so no handler can hold up a heartbeat.
type stream struct {
	*subscription
	attachment *attachment
	// Set by the reader once the gateway is ready.
	readyAt time.Time
	isReady atomic.Bool
}

// run returns the call's status. The end of ctx aborts it.
func (s *stream) run(ctx context.Context) *status.Status {
	open := proto.CloneOf(s.open)
	s.attachment, open.HeldLeases = s.leases.attach()
	open.MaxInFlight = proto.Uint32(uint32(s.attachment.limit))

	ctx, cancel := context.WithCancelCause(ctx)
	var sender sync.WaitGroup
	err := s.call(ctx, cancel, open, &sender)
	silent := context.Cause(ctx) == errSilent
	cancel(nil)
	sender.Wait()
	s.leases.detach(s.attachment, err == io.EOF)

	switch {
	case err == io.EOF:
		return status.New(codes.OK, "the gateway ended the stream")
	case silent:
		return status.New(codes.Unavailable, errSilent.Error())
	default:
		return status.Convert(err)
	}
}

func (s *stream) call(
	ctx context.Context, cancel context.CancelCauseFunc, open *pb.Open, sender *sync.WaitGroup,
) error {
	// A connection for each stream, so that none is given the dead one that it is meant to replace.
	conn, err := s.endpoint.dial()
	if err != nil {
		return err
	}
	defer conn.Close()

	interval := open.HeartbeatInterval.AsDuration()
	patience := max(silentIntervals*interval, shortestReadyTimeout)
	watchdog := time.AfterFunc(patience, func() { cancel(errSilent) })
	defer watchdog.Stop()
	defer context.AfterFunc(s.draining, func() { s.stopConnecting(cancel) })()

	work, err := pb.NewWorkerServiceClient(conn).Work(s.endpoint.authorize(ctx),
		grpc.MaxCallRecvMsgSize(int(open.MaxFrameBytes)), grpc.ForceCodecV2(newResponseCodec()))
	if err != nil {
		return err
	}
	// When a send fails with io.EOF, RecvMsg has the status.
	if err := work.Send(&pb.WorkRequest{Open: open}); err != nil && err != io.EOF {
		return err
	}
	for {
		frame := &response{}
		if err := work.RecvMsg(frame); err != nil {
			return err
		}
		s.leases.receive(s.attachment, frame)
		if ready := frame.rest.Ready; ready != nil && !s.isReady.Swap(true) {
			s.readyAt = time.Now()
			if inForce := ready.HeartbeatInterval.AsDuration(); inForce > 0 {
				interval = inForce
			}
			patience = silentIntervals * interval
			s.leases.ready(s.attachment, ready)
			sender.Go(func() { s.send(ctx, work, interval) })
			s.onReady(ready)
		}
		watchdog.Reset(patience)
	}
}

// stopConnecting leaves a gateway that has yet to answer only a moment, in case deliveries are
// coming.
func (s *stream) stopConnecting(cancel context.CancelCauseFunc) {
	if s.leases.heldCount() == 0 {
		time.AfterFunc(readyTimeoutWhenLeaving, func() {
			if !s.isReady.Load() {
				cancel(errSilent)
			}
		})
	}
}

// send writes until the stream breaks, which the reader reports, or the drain is over.
func (s *stream) send(ctx context.Context, work pb.WorkerService_WorkClient, interval time.Duration) {
	// A little early, since "at least this often" has to survive the scheduler.
	heartbeat := time.NewTicker(max(interval*4/5, time.Millisecond))
	defer heartbeat.Stop()
	var quietBy <-chan time.Time

	for {
		frame, done := s.leases.nextFrame(s.attachment)
		if done {
			_ = work.CloseSend()
			return
		}
		if frame != nil && work.Send(frame) != nil {
			return
		}
		// Only this goroutine sets announced.
		if quietBy == nil && s.attachment.announced {
			quietBy = time.After(quietTimeout)
		}
		select {
		case <-s.leases.sendable:
			// Handlers that are about to return go first, which fills frames without a timer.
			runtime.Gosched()
		case <-heartbeat.C:
			if work.Send(&pb.WorkRequest{}) != nil {
				return
			}
		case <-quietBy:
			s.leases.assumeQuiet(s.attachment)
		case <-ctx.Done():
			return
		}
	}
}
