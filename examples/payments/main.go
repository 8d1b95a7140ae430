// Command payments takes a payment for each order, and announces it through an outbox. However
// often an order is delivered, it is paid once.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/ackgate/ackgate/clients/go/ackgate"
)

func main() {
	file := flag.String("db", "payments.db", "the SQLite database")
	flag.Parse()
	if err := run(*file); err != nil {
		log.Fatal(err)
	}
}

func run(file string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := openDatabase(file)
	if err != nil {
		return err
	}
	defer db.Close()
	publisher, err := ackgate.NewPublisher()
	if err != nil {
		return err
	}
	defer publisher.Close()
	worker, err := ackgate.NewWorker()
	if err != nil {
		return err
	}
	worker.Handle("billing", func(ctx context.Context, msg *ackgate.Message) error {
		return pay(ctx, db, msg)
	})

	var relaying sync.WaitGroup
	relaying.Go(func() { relay(ctx, db, publisher) })
	err = worker.Run(ctx)
	stop()
	relaying.Wait()
	return err
}
