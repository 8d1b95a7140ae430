package ackgate

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/ackgate/ackgate/clients/go/gen/ackgatev1"
)

// store answers by subject, and notes the size of each call.
type store struct {
	pb.UnimplementedPublisherServiceServer
	calls chan int
}

func (s *store) Publish(ctx context.Context, request *pb.PublishRequest) (*pb.PublishResponse, error) {
	s.calls <- len(request.Messages)
	md, _ := metadata.FromIncomingContext(ctx)
	if strings.Join(md.Get("authorization"), ",") != "Bearer ours" {
		return nil, status.Error(codes.Unauthenticated, "wrong token")
	}
	response := &pb.PublishResponse{}
	for i, message := range request.Messages {
		result := &pb.PublishResult{Stream: "ORDERS", Sequence: uint64(i + 1)}
		switch message.Subject {
		case "away":
			return nil, errAway
		case "hang":
			<-ctx.Done()
			return nil, ctx.Err()
		case "skip":
			continue
		case "full":
			result.Error = &pb.PublishError{Kind: pb.PublishErrorKind_PUBLISH_ERROR_KIND_REFUSED, Reason: "full"}
		case "late":
			result.Warning = "too late"
		case "new kind":
			result.Error = &pb.PublishError{Kind: 99}
		}
		response.Results = append(response.Results, result)
	}
	return response, nil
}

func newStore(t *testing.T) (*store, *Publisher) {
	s := &store{calls: make(chan int, 100)}
	register := func(server *grpc.Server) { pb.RegisterPublisherServiceServer(server, s) }
	address := serve(t, register, grpc.MaxRecvMsgSize(maxCallBytes))
	publisher := must(NewPublisher(WithServer(address), WithToken("ours")))
	t.Cleanup(func() { publisher.Close() })
	return s, publisher
}

func is(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
}

func TestAFailedCallStopsTheRest(t *testing.T) {
	s, publisher := newStore(t)
	messages := make([]Publication, 2001)
	messages[1].Subject, messages[1500].Subject = "full", "away"
	results, err := publisher.PublishMany(t.Context(), messages)

	is(t, err, ErrRefused)
	equal(t, err.Error(), "ackgate: refused: full (1002 of 2001 messages failed)")
	equal(t, results[2], PublishResult{Published: Published{Stream: "ORDERS", Sequence: 3}})
	is(t, results[1000].Err, ErrUnconfirmed)
	is(t, results[2000].Err, ErrNotSent)
	equal(t, len(s.calls), 2)
}

func TestAWarningComesWithItsResult(t *testing.T) {
	_, publisher := newStore(t)
	equal(t, must(publisher.Publish(t.Context(), Publication{Subject: "late"})).Warning, "too late")
}

func TestCallsAreSplitByBytes(t *testing.T) {
	s, publisher := newStore(t)
	large := Publication{Payload: make([]byte, 6<<20)}
	must(publisher.PublishMany(t.Context(), []Publication{large, large, large}))
	equal(t, []int{<-s.calls, <-s.calls}, []int{2, 1})
}

func TestAMessageThatCannotBeSentFailsBeforeAnyIs(t *testing.T) {
	s, publisher := newStore(t)
	for _, bad := range []Publication{
		{Subject: "\xff"}, {Headers: Headers{{"Name", "\xff"}}}, {Payload: make([]byte, maxCallBytes)},
	} {
		results, err := publisher.PublishMany(t.Context(), []Publication{{}, bad})
		is(t, err, ErrInvalid)
		is(t, results[0].Err, ErrInvalid)
	}
	equal(t, len(s.calls), 0)
}

func TestAnswersThatPromiseNothingAreUnconfirmed(t *testing.T) {
	_, publisher := newStore(t)
	for _, subject := range []string{"away", "skip", "new kind"} {
		_, err := publisher.Publish(t.Context(), Publication{Subject: subject})
		is(t, err, ErrUnconfirmed)
	}
}

func TestTheContextEndsAPublish(t *testing.T) {
	s, publisher := newStore(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	go func() {
		<-s.calls
		cancel()
	}()
	_, err := publisher.Publish(ctx, Publication{Subject: "hang"})
	is(t, err, ErrUnconfirmed, context.Canceled)
	_, err = publisher.Publish(ctx, Publication{})
	is(t, err, ErrNotSent, context.Canceled)
}

func TestTheCallersMetadataStaysBehind(t *testing.T) {
	_, publisher := newStore(t)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer theirs")
	equal(t, must(publisher.Publish(ctx, Publication{})).Stream, "ORDERS")
}
