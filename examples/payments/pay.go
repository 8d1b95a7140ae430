package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/url"

	"github.com/ackgate/ackgate/clients/go/ackgate"
	_ "github.com/mattn/go-sqlite3"
)

const schema = `
CREATE TABLE IF NOT EXISTS payments (id TEXT PRIMARY KEY, account TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, charged_cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS outbox (id TEXT PRIMARY KEY, subject TEXT NOT NULL, payload BLOB NOT NULL);`

func openDatabase(file string) (*sql.DB, error) {
	// An acked order never comes again, so its commit has to survive a power cut: hence FULL.
	const settings = "?_journal_mode=WAL&_synchronous=FULL&_txlock=immediate&_busy_timeout=30000"
	db, err := sql.Open("sqlite3", "file:"+url.PathEscape(file)+settings)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

type payment struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// pay stores the message's id, the charge and its announcement in one transaction.
func pay(ctx context.Context, db *sql.DB, msg *ackgate.Message) error {
	var p payment
	if err := json.Unmarshal(msg.Payload, &p); err != nil {
		return ackgate.Terminate(err)
	}
	if p.Account == "" || p.Cents <= 0 {
		return ackgate.Terminate(errors.New("an order needs an account, and cents above zero"))
	}
	p.ID = msg.ID
	event, err := json.Marshal(p)
	if err != nil {
		return err
	}
	slog.Info("paying", "id", msg.ID, "in_doubt", msg.InDoubt)

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	var id string
	err = tx.QueryRowContext(ctx,
		`INSERT INTO payments VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING id`,
		p.ID, p.Account, p.Cents).Scan(&id)
	if errors.Is(err, sql.ErrNoRows) {
		// An earlier run committed, and its ack was lost.
		slog.Info("already paid", "id", msg.ID)
		return nil
	} else if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx,
		`INSERT INTO accounts VALUES (?, ?)
		 ON CONFLICT DO UPDATE SET charged_cents = charged_cents + excluded.charged_cents`,
		p.Account, p.Cents); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx,
		`INSERT INTO outbox VALUES (?, 'payments.taken', ?)`, "payment-"+p.ID, event); err != nil {
		return err
	}
	return tx.Commit()
}
