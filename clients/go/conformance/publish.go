package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/ackgate/ackgate/clients/go/ackgate"
)

var kinds = map[string]error{
	"no_stream":   ackgate.ErrNoStream,
	"refused":     ackgate.ErrRefused,
	"unconfirmed": ackgate.ErrUnconfirmed,
	"invalid":     ackgate.ErrInvalid,
	"denied":      ackgate.ErrDenied,
	"not_sent":    ackgate.ErrNotSent,
}

func publish(ctx context.Context, together bool) error {
	messages, err := readMessages(setting("MESSAGES"))
	if err != nil {
		return err
	}
	publisher, err := ackgate.NewPublisher()
	if err != nil {
		return err
	}
	defer publisher.Close()

	if together {
		results, _ := publisher.PublishMany(ctx, messages)
		for _, result := range results {
			report(result.Published, result.Err)
		}
		return nil
	}
	for _, message := range messages {
		report(publisher.Publish(ctx, message))
	}
	return nil
}

func report(p ackgate.Published, err error) {
	if err == nil {
		sequence := strconv.FormatUint(p.Sequence, 10)
		emit("published", fields{
			"stream": p.Stream, "sequence": sequence, "duplicate": p.Duplicate, "warning": p.Warning,
		})
	}
	for kind, sentinel := range kinds {
		if errors.Is(err, sentinel) {
			emit("unpublished", fields{"kind": kind})
		}
	}
}

func readMessages(file string) ([]ackgate.Publication, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var entries []struct {
		Subject, ID string
		Payload     []byte
		Headers     [][2]string
		DelayMS     int64 `json:"delay_ms"`
	}
	if err := json.Unmarshal(text, &entries); err != nil {
		return nil, err
	}
	messages := make([]ackgate.Publication, len(entries))
	for i, e := range entries {
		delay := time.Duration(e.DelayMS) * time.Millisecond
		messages[i] = ackgate.Publication{Subject: e.Subject, Payload: e.Payload, ID: e.ID, Delay: delay}
		for _, h := range e.Headers {
			messages[i].Headers = append(messages[i].Headers, ackgate.Header{Name: h[0], Value: h[1]})
		}
	}
	return messages, nil
}
