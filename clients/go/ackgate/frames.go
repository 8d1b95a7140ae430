package ackgate

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
	"github.com/ackgate/ackgate/clients/go/internal/handling"
)

// With reasons of 1 KiB, this many outcomes stay well below the gateway's 4 MiB for a frame.
const maxPerFrame = 2000

// Deliveries may be on their way when the limit drops to zero, and closing the sending side then
// would leave them unanswered. So a drain waits for that limit's receipt. A gateway that gives no
// such receipts is sent progress on this lease, which it cannot know. Its revocation stands in for
// the receipt.
const probe = "drain-probe"

// verdict is an outcome without its lease. It may be shared, so it is never changed.
type verdict = *pb.Outcome

var (
	ack      = &pb.Outcome{Verdict: &pb.Outcome_Ack{Ack: &pb.Ack{}}}
	handBack = &pb.Outcome{Verdict: &pb.Outcome_Defer{Defer: &pb.Defer{Delay: durationpb.New(0)}}}
)

var scopes = [...]pb.DeferScope{
	handling.ScopeMessage:      pb.DeferScope_DEFER_SCOPE_UNSPECIFIED,
	handling.ScopeTenant:       pb.DeferScope_DEFER_SCOPE_TENANT,
	handling.ScopeSubscription: pb.DeferScope_DEFER_SCOPE_SUBSCRIPTION,
}

func encodeVerdict(v handling.Verdict) verdict {
	var delay *durationpb.Duration
	if v.HasDelay {
		delay = durationpb.New(v.Delay)
	}
	switch v.Kind {
	case handling.Ack:
		return ack
	case handling.Terminate:
		return &pb.Outcome{Verdict: &pb.Outcome_Terminate{Terminate: &pb.Terminate{Reason: v.Reason}}}
	case handling.Defer:
		deferral := &pb.Defer{Delay: delay, Reason: v.Reason, Scope: scopes[v.Scope]}
		return &pb.Outcome{Verdict: &pb.Outcome_Defer{Defer: deferral}}
	default:
		return &pb.Outcome{Verdict: &pb.Outcome_Nak{Nak: &pb.Nak{Delay: delay, Reason: v.Reason}}}
	}
}

// nextFrame returns what there is to send, or nil. With done, the sending side is to be closed.
func (l *leases) nextFrame(a *attachment) (frame *pb.WorkRequest, done bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	probing := l.draining && !a.announced && !a.limitReceipts
	limit := min(l.limit(), a.ceiling)
	a.announced = l.draining
	leaving := l.draining && a.limit == 0 && a.isQuiet() && l.live == 0
	if leaving {
		// Even a handler that hangs after its timeout has to be answered for.
		for _, lease := range l.timedOut {
			l.answer(lease, handBack)
		}
		l.orphanTimedOut()
	}
	if len(l.unsent) == 0 && len(l.progress) == 0 && limit == a.limit && !probing {
		a.sendingClosed = leaving
		return nil, leaving
	}

	frame = &pb.WorkRequest{Progress: l.takeProgress(), Outcomes: l.takeOutcomes()}
	if limit != a.limit {
		a.limit = limit
		frame.MaxInFlight = proto.Uint32(uint32(limit))
		if limit == 0 {
			a.unconfirmedZeros++
		}
	}
	if probing {
		frame.Progress = append(frame.Progress, &pb.Progress{Lease: probe})
	}
	if l.draining || len(l.unsent) > 0 || len(l.progress) > 0 {
		l.wakeSender()
	}
	return frame, false
}

// assumeQuiet gives up waiting for the receipt, or for the probe's answer.
func (l *leases) assumeQuiet(a *attachment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.quiet = true
}

func (l *leases) takeProgress() (reports []*pb.Progress) {
	n := min(len(l.progress), maxPerFrame)
	for _, lease := range l.progress[:n] {
		lease.progressQueued = false
		if lease.state == live {
			reports = append(reports, &pb.Progress{Lease: lease.id})
		}
	}
	l.progress = slices.Delete(l.progress, 0, n)
	return reports
}

func (l *leases) takeOutcomes() []*pb.Outcome {
	n := min(len(l.unsent), maxPerFrame)
	storage, outcomes := make([]pb.Outcome, n), make([]*pb.Outcome, 0, n)
	for i, lease := range l.unsent[:n] {
		if lease.verdict != nil {
			storage[i].Lease, storage[i].Verdict = lease.id, lease.verdict.Verdict
			outcomes = append(outcomes, &storage[i])
		}
	}
	l.unsent = slices.Delete(l.unsent, 0, n)
	return outcomes
}
