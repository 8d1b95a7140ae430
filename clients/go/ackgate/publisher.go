package ackgate

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
)

const (
	maxCallMessages = 1000
	maxCallBytes    = 16 << 20
	// A tag and a length.
	fieldOverhead = 6
	callTimeout   = 10 * time.Second
)

// Every failure to publish wraps one of these. Test for them with [errors.Is].
var (
	// ErrUnconfirmed means that no answer came. Only with this error may the message have been
	// stored: send it again with the same ID.
	ErrUnconfirmed = errors.New("ackgate: unconfirmed")
	// ErrNoStream means that no stream takes the subject.
	ErrNoStream = errors.New("ackgate: no stream")
	// ErrRefused means that the stream refused the message, for one because it is full.
	ErrRefused = errors.New("ackgate: refused")
	// ErrInvalid means that a message in the call is malformed.
	ErrInvalid = errors.New("ackgate: invalid")
	// ErrDenied means that the token is missing, wrong, or may not publish to a subject in the call.
	ErrDenied = errors.New("ackgate: denied")
	// ErrNotSent means that the context had ended, or an earlier call of PublishMany had failed.
	ErrNotSent = errors.New("ackgate: not sent")
)

// Publication is a message to publish.
type Publication struct {
	Subject string
	Payload []byte
	// ID makes the publish safe to repeat.
	ID string
	// Headers whose names start with "Nats-" are the server's, and are refused.
	Headers Headers
	// Delay keeps the message from workers for this long.
	Delay time.Duration
}

// Published says where a message is stored.
type Published struct {
	Stream   string
	Sequence uint64
	// Duplicate means that the stream had this ID already, at Sequence, and stored nothing new.
	Duplicate bool
	// Warning says, for people, why the message may never run although it is stored.
	Warning string
}

// PublishResult is what became of one message of [Publisher.PublishMany].
type PublishResult struct {
	Published
	Err error
}

// Publisher stores messages in JetStream by way of the gateway. Goroutines may share one.
//
// Nothing is retried. A call waits for a connection and an answer until its context ends, or for
// 10 s if that has no deadline.
type Publisher struct {
	endpoint *endpoint
	conn     *grpc.ClientConn
}

// NewPublisher checks the options and the ACKGATE_* variables. It connects on first use.
func NewPublisher(options ...Option) (*Publisher, error) {
	c := endpointFromEnv()
	for _, option := range options {
		option(&c)
	}
	endpoint, err := newEndpoint(c)
	if err != nil {
		return nil, fmt.Errorf("ackgate: %w", err)
	}
	conn, err := endpoint.dial()
	if err != nil {
		return nil, fmt.Errorf("ackgate: %w", err)
	}
	return &Publisher{endpoint, conn}, nil
}

// Close ends the connection, and with it the calls under way.
func (p *Publisher) Close() error { return p.conn.Close() }

// Publish returns once the stream has confirmed the message.
func (p *Publisher) Publish(ctx context.Context, message Publication) (Published, error) {
	results, _ := p.PublishMany(ctx, []Publication{message})
	return results[0].Published, results[0].Err
}

// PublishMany stores any number of messages in order, in calls of up to 1,000 messages and
// 16 MiB. It is not a transaction. There is always a result for each message, and the error wraps
// that of the first to fail.
func (p *Publisher) PublishMany(ctx context.Context, messages []Publication) ([]PublishResult, error) {
	results := make([]PublishResult, len(messages))
	calls, err := splitIntoCalls(messages)
	if err != nil {
		return fail(results, err), err
	}
	rest := results
	for _, call := range calls {
		these := rest[:len(call)]
		rest = rest[len(call):]
		if err := p.call(ctx, call, these); err != nil {
			fail(these, err)
			fail(rest, fmt.Errorf("%w: an earlier call failed", ErrNotSent))
			break
		}
	}
	return results, summarize(results)
}

// call fills in the results, unless the call fails as a whole.
func (p *Publisher) call(ctx context.Context, messages []*pb.Publication, results []PublishResult) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	response, err := pb.NewPublisherServiceClient(p.conn).Publish(
		p.endpoint.authorize(ctx), &pb.PublishRequest{Messages: messages}, grpc.WaitForReady(true))
	if err != nil {
		return p.callError(ctx, status.Convert(err))
	}
	if len(response.Results) != len(messages) {
		return fmt.Errorf("%w: the gateway gave %d results for %d messages",
			ErrUnconfirmed, len(response.Results), len(messages))
	}
	for i, r := range response.Results {
		if r.Error != nil {
			results[i].Err = messageError(r.Error)
		} else {
			results[i].Published = Published{r.Stream, r.Sequence, r.Duplicate, r.Warning}
		}
	}
	return nil
}

func (p *Publisher) callError(ctx context.Context, s *status.Status) error {
	// Only these statuses promise that nothing was stored.
	switch s.Code() {
	case codes.InvalidArgument:
		return fmt.Errorf("%w: %s", ErrInvalid, s.Message())
	case codes.Unauthenticated, codes.PermissionDenied:
		return fmt.Errorf("%w: %s", ErrDenied, s.Message())
	}
	cause := ctx.Err()
	if s.Code() == codes.DeadlineExceeded {
		// gRPC may see the deadline pass before the context does.
		cause = context.DeadlineExceeded
	} else if cause == nil {
		cause = errors.New(s.Code().String())
	}
	return fmt.Errorf(
		"%w: no answer from %s: %w: %s", ErrUnconfirmed, p.endpoint.address, cause, s.Message())
}

func messageError(e *pb.PublishError) error {
	kind := ErrUnconfirmed
	switch e.Kind {
	case pb.PublishErrorKind_PUBLISH_ERROR_KIND_NO_STREAM:
		kind = ErrNoStream
	case pb.PublishErrorKind_PUBLISH_ERROR_KIND_REFUSED:
		kind = ErrRefused
	}
	return fmt.Errorf("%w: %s", kind, e.Reason)
}

func fail(results []PublishResult, err error) []PublishResult {
	for i := range results {
		results[i].Err = err
	}
	return results
}

func summarize(results []PublishResult) error {
	var first error
	failed := 0
	for _, result := range results {
		if result.Err != nil {
			if failed++; first == nil {
				first = result.Err
			}
		}
	}
	if first == nil {
		return nil
	}
	return fmt.Errorf("%w (%d of %d messages failed)", first, failed, len(results))
}

// splitIntoCalls looks at every message, so that one that cannot be sent fails before any is.
func splitIntoCalls(messages []Publication) ([][]*pb.Publication, error) {
	var calls [][]*pb.Publication
	room := 0
	for i, message := range messages {
		encoded, ok := encodePublication(message)
		if !ok {
			return nil, fmt.Errorf("%w: message %d: its subject, ID and headers must be UTF-8", ErrInvalid, i)
		}
		size := proto.Size(encoded) + fieldOverhead
		if size > maxCallBytes {
			return nil, fmt.Errorf(
				"%w: message %d is %d bytes, and a call holds up to 16 MiB", ErrInvalid, i, size)
		}
		if size > room || len(calls[len(calls)-1]) == maxCallMessages {
			calls, room = append(calls, nil), maxCallBytes
		}
		calls[len(calls)-1] = append(calls[len(calls)-1], encoded)
		room -= size
	}
	return calls, nil
}

func encodePublication(m Publication) (encoded *pb.Publication, ok bool) {
	encoded = &pb.Publication{Subject: m.Subject, Payload: m.Payload, Id: m.ID}
	ok = utf8.ValidString(m.Subject) && utf8.ValidString(m.ID)
	for _, h := range m.Headers {
		encoded.Headers = append(encoded.Headers, &pb.Header{Name: h.Name, Value: h.Value})
		ok = ok && utf8.ValidString(h.Name) && utf8.ValidString(h.Value)
	}
	if m.Delay > 0 {
		encoded.Delay = durationpb.New(m.Delay)
	}
	return encoded, ok
}
