package ackgate

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
)

const patience = 20 * time.Second

// TestMain keeps a developer's shell from redirecting the tests.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "ACKGATE_") {
			os.Unsetenv(name)
		}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("no %v came", reflect.TypeFor[T]())
		panic("unreachable")
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(t *testing.T, register func(*grpc.Server), options ...grpc.ServerOption) (address string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(options...)
	register(server)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// scripted is a gateway that does as the test says, for the orders of events that a real one
// cannot be made to give. tests/conformance has the tests against a real one.
type scripted struct {
	pb.UnimplementedWorkerServiceServer
	t       *testing.T
	streams chan *scriptedStream
	worker  *Worker
	stop    context.CancelFunc
	result  chan error
}

func newScripted(t *testing.T, options ...WorkerOption) *scripted {
	g := &scripted{t: t, streams: make(chan *scriptedStream, 100), result: make(chan error, 1)}
	address := serve(t, func(s *grpc.Server) { pb.RegisterWorkerServiceServer(s, g) })
	defaults := []WorkerOption{WithServer(address), WithHeartbeatInterval(time.Hour)}
	g.worker = must(NewWorker(append(defaults, options...)...))
	return g
}

func (g *scripted) run(ctx context.Context) {
	ctx, g.stop = context.WithCancel(ctx)
	go func() { g.result <- g.worker.Run(ctx) }()
}

// start runs the worker, and accepts its first stream.
func (g *scripted) start() *scriptedStream {
	g.run(g.t.Context())
	return g.next().ready()
}

func (g *scripted) next() *scriptedStream { return receive(g.t, g.streams) }

func (g *scripted) Work(work pb.WorkerService_WorkServer) error {
	first, err := work.Recv()
	if err != nil {
		return err
	}
	s := &scriptedStream{g.t, work, first.Open, make(chan string, 20_000), make(chan error, 1)}
	go s.read()
	g.streams <- s
	select {
	case err := <-s.end:
		return err
	case <-work.Context().Done():
		return nil
	}
}

type scriptedStream struct {
	t    *testing.T
	work pb.WorkerService_WorkServer
	open *pb.Open
	// What the worker has sent, in words.
	said chan string
	end  chan error
}

func (s *scriptedStream) read() {
	for {
		frame, err := s.work.Recv()
		if err != nil {
			if err == io.EOF {
				s.said <- "close"
			}
			return
		}
		for _, word := range words(frame) {
			s.said <- word
		}
	}
}

func words(frame *pb.WorkRequest) (said []string) {
	if frame.MaxInFlight != nil {
		said = append(said, fmt.Sprint("limit ", *frame.MaxInFlight))
	}
	for _, progress := range frame.Progress {
		said = append(said, "progress "+progress.Lease)
	}
	for _, o := range frame.Outcomes {
		switch {
		case o.GetAck() != nil:
			said = append(said, "ack "+o.Lease)
		case o.GetNak() != nil:
			said = append(said, "nak "+o.Lease+": "+o.GetNak().Reason)
		case o.GetDefer().GetDelay() != nil && o.GetDefer().Delay.AsDuration() == 0:
			said = append(said, "hand back "+o.Lease)
		case o.GetDefer() != nil:
			said = append(said, "defer "+o.Lease+": "+o.GetDefer().Scope.String())
		default:
			said = append(said, o.String())
		}
	}
	return said
}

func (s *scriptedStream) expect(said ...string) {
	s.t.Helper()
	for _, want := range said {
		equal(s.t, receive(s.t, s.said), want)
	}
}

func (s *scriptedStream) send(frame *pb.WorkResponse) {
	s.t.Helper()
	equal(s.t, s.work.Send(frame), nil)
}

func (s *scriptedStream) ready() *scriptedStream { return s.readyWith(s.open.WantLimitReceipts) }

func (s *scriptedStream) readyWith(limitReceipts bool) *scriptedStream {
	s.send(&pb.WorkResponse{Ready: &pb.Ready{
		MaxInFlight:       s.open.GetMaxInFlight(),
		HeartbeatInterval: s.open.HeartbeatInterval,
		ReattachGrace:     s.open.ReattachGrace,
		LimitReceipts:     limitReceipts,
	}})
	return s
}

// confirm sends the receipt for a limit, and with it these deliveries.
func (s *scriptedStream) confirm(limit uint32, leases ...string) {
	s.send(&pb.WorkResponse{MaxInFlight: &limit, Deliveries: deliveries(leases...)})
}

// deliver sends messages whose ids are their leases.
func (s *scriptedStream) deliver(leases ...string) {
	s.send(&pb.WorkResponse{Deliveries: deliveries(leases...)})
}

func deliveries(leases ...string) (list []*pb.Delivery) {
	for _, lease := range leases {
		list = append(list, &pb.Delivery{Lease: lease, Id: lease, Payload: []byte("secret")})
	}
	return list
}

const (
	late    = pb.RevocationReason_REVOCATION_REASON_TIMED_OUT
	notHeld = pb.RevocationReason_REVOCATION_REASON_NOT_HELD
)

func (s *scriptedStream) revoke(lease string, reason pb.RevocationReason) {
	s.send(&pb.WorkResponse{Revoked: []*pb.Revocation{{Lease: lease, Reason: reason}}})
}

// job is a call of a handler, which returns when the test says, cancelled or not.
type job struct {
	ctx    context.Context
	ids    []string
	result chan error
}

func (j job) cause(t *testing.T) error {
	t.Helper()
	receive(t, j.ctx.Done())
	return context.Cause(j.ctx)
}

type jobs chan job

func (js jobs) batch(ctx context.Context, batch []*Message) error {
	j := job{ctx: ctx, result: make(chan error)}
	for _, msg := range batch {
		j.ids = append(j.ids, msg.ID)
	}
	js <- j
	return <-j.result
}

func (js jobs) single(ctx context.Context, msg *Message) error {
	return js.batch(ctx, []*Message{msg})
}

// handle sets a handler whose calls the test controls.
func (g *scripted) handle(options ...HandlerOption) jobs {
	js := make(jobs)
	g.worker.Handle("billing", js.single, options...)
	return js
}

func (g *scripted) handleBatch(size int, maxWait time.Duration) jobs {
	js := make(jobs)
	g.worker.HandleBatch("billing", size, maxWait, js.batch)
	return js
}

// begin delivers a message, and waits for its call.
func (s *scriptedStream) begin(js jobs, lease string) job {
	s.t.Helper()
	s.deliver(lease)
	return receive(s.t, js)
}
