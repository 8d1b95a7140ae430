package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/ackgate/ackgate/clients/go/ackgate"
)

const putOffFor = 24 * time.Hour

var errProvider = errors.New("POST https://provider.example/v1/orders: 503 Service Unavailable")

type worker struct {
	Address string `json:"address"`
	Name    string `json:"name"`
	Slots   int    `json:"slots"`
	// "nak" or "defer" puts every message off for a day.
	Verdict   string `json:"verdict"`
	HandlerMs int    `json:"handler_ms"`
	// Calls that start between these two times fail.
	Outage [2]float64 `json:"outage"`
	// Reports every call.
	Trace bool `json:"trace"`

	mutex  sync.Mutex
	report report
}

type report struct {
	Handled   int     `json:"handled"`
	FirstCall float64 `json:"first_call"`
	Calls     []call  `json:"calls"`
}

type call struct {
	Tenant    string  `json:"tenant"`
	Published float64 `json:"published"`
	Start     float64 `json:"start"`
	End       float64 `json:"end"`
}

// On SIGTERM it drains, and prints its report.
func (w *worker) run() error {
	// The SDK would log each failure.
	quiet := ackgate.WithLogger(slog.New(slog.DiscardHandler))
	sdk, err := ackgate.NewWorker(ackgate.WithServer(w.Address), quiet)
	if err != nil {
		return err
	}
	sdk.Handle(w.Name, w.handle, ackgate.WithConcurrency(w.Slots))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	w.report.Calls = []call{}
	if err := sdk.Run(ctx); err != nil {
		return err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return json.NewEncoder(os.Stdout).Encode(w.report)
}

func (w *worker) handle(_ context.Context, msg *ackgate.Message) error {
	start := seconds(time.Now())
	time.Sleep(time.Duration(w.HandlerMs) * time.Millisecond)
	w.note(msg, start)
	switch {
	case w.Verdict == "nak":
		return ackgate.NakFor(putOffFor, errProvider)
	case w.Verdict == "defer":
		return ackgate.DeferFor(putOffFor, errProvider)
	case w.Outage[0] <= start && start < w.Outage[1]:
		return errProvider
	}
	return nil
}

func (w *worker) note(msg *ackgate.Message, start float64) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.report.Handled == 0 || start < w.report.FirstCall {
		w.report.FirstCall = start
	}
	w.report.Handled++
	if w.Trace {
		one := call{msg.Tenant, seconds(msg.PublishedAt), start, seconds(time.Now())}
		w.report.Calls = append(w.report.Calls, one)
	}
}
