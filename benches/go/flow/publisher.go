package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Only the last message of so many asks for an ack.
const window = 2000

type publisher struct {
	URL     string `json:"url"`
	Subject string `json:"subject"`
	// The number of the first message, which makes its id.
	First int `json:"first"`
	Count int `json:"count"`
	Bytes int `json:"bytes"`
	// If set, the header `Tenant` goes round so many names.
	Tenants int `json:"tenants"`
	// If set, the messages are embargoed until then.
	NotBefore float64 `json:"not_before"`
	// If not set, it publishes as fast as it can.
	PerSecond float64 `json:"per_second"`
}

// The caller checks that the stream has them all.
func (p *publisher) run() error {
	connection, err := nats.Connect(p.URL)
	if err != nil {
		return err
	}
	js, err := jetstream.New(connection, jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		return err
	}
	msg := nats.NewMsg(p.Subject)
	msg.Data = bytes.Repeat([]byte("x"), p.Bytes)
	if p.NotBefore > 0 {
		due := time.UnixMicro(int64(p.NotBefore * 1e6)).UTC()
		msg.Header.Set("Ackgate-Not-Before", due.Format(time.RFC3339Nano))
	}
	began := time.Now()
	for n := range p.Count {
		if p.PerSecond > 0 {
			time.Sleep(time.Duration(float64(n)/p.PerSecond*1e9) - time.Since(began))
		}
		msg.Header.Set(jetstream.MsgIDHeader, fmt.Sprintf("id-%010d", p.First+n))
		if p.Tenants > 0 {
			msg.Header.Set("Tenant", fmt.Sprintf("tenant-%d", n%p.Tenants))
		}
		if (p.Count-1-n)%window == 0 {
			_, err = js.PublishMsg(context.Background(), msg)
		} else {
			err = connection.PublishMsg(msg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
