package main

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/ackgate/ackgate/clients/go/ackgate"
)

// relay publishes the outbox until ctx ends. What is left then goes at the next start.
func relay(ctx context.Context, db *sql.DB, publisher *ackgate.Publisher) {
	for ctx.Err() == nil {
		sent, err := relaySome(ctx, db, publisher)
		if err != nil && ctx.Err() == nil {
			slog.Warn("the outbox has to wait", "error", err)
		}
		if err != nil || sent == 0 {
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
			}
		}
	}
}

// relaySome deletes a row only after its message is stored. A crash in between publishes it again
// under the same id, by which the stream, or else each subscription, knows it for a duplicate.
func relaySome(ctx context.Context, db *sql.DB, publisher *ackgate.Publisher) (sent int, err error) {
	events, err := pending(ctx, db)
	if err != nil {
		return 0, err
	}
	results, failure := publisher.PublishMany(ctx, events)
	for i, result := range results {
		if result.Err == nil {
			if _, err := db.ExecContext(ctx, `DELETE FROM outbox WHERE id = ?`, events[i].ID); err != nil {
				return sent, err
			}
			sent++
		}
	}
	return sent, failure
}

func pending(ctx context.Context, db *sql.DB) ([]ackgate.Publication, error) {
	rows, err := db.QueryContext(ctx, `SELECT id, subject, payload FROM outbox ORDER BY rowid LIMIT 100`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var events []ackgate.Publication
	for rows.Next() {
		var event ackgate.Publication
		if err := rows.Scan(&event.ID, &event.Subject, &event.Payload); err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, rows.Err()
}
