package ackgate

import (
	"log/slog"
	"time"
)

// WorkerOption configures [NewWorker].
type WorkerOption interface{ applyToWorker(*workerConfig) }

type workerOption func(*workerConfig)

func (o workerOption) applyToWorker(c *workerConfig) { o(c) }

// Option says how to reach the gateway. Both [NewWorker] and [NewPublisher] take it.
type Option func(*endpointConfig)

func (o Option) applyToWorker(c *workerConfig) { o(&c.endpointConfig) }

// HandlerOption configures [Worker.Handle] and [Worker.HandleBatch].
type HandlerOption func(*handlerConfig)

type endpointConfig struct {
	server, token, caFile, certFile, keyFile string
}

type workerConfig struct {
	endpointConfig
	name          string
	heartbeat     time.Duration
	reattachGrace time.Duration
	drainTimeout  time.Duration
	maxFrameBytes int
	log           *slog.Logger
}

type handlerConfig struct {
	// One of these two is set.
	single Handler
	batch  BatchHandler

	batchSize   int
	batchWait   time.Duration
	concurrency int
	version     string
	maxBytes    int64
}

// WithServer sets the gateway: HOST:PORT, http://HOST:PORT, or https://HOST:PORT for TLS.
// The default, which an empty string keeps, is ACKGATE_SERVER, else 127.0.0.1:7420.
func WithServer(server string) Option {
	return func(c *endpointConfig) {
		if server != "" {
			c.server = server
		}
	}
}

// WithToken sets the bearer token. The default is ACKGATE_TOKEN.
func WithToken(token string) Option {
	return func(c *endpointConfig) { c.token = token }
}

// WithCAFile turns TLS on, with the roots in this PEM file, which is read for each connection.
// The default is ACKGATE_CA_FILE, else the system's roots.
func WithCAFile(file string) Option {
	return func(c *endpointConfig) { c.caFile = file }
}

// WithClientCertificate turns mutual TLS on. The PEM files are read for each connection.
// The defaults are ACKGATE_CERT_FILE and ACKGATE_KEY_FILE.
func WithClientCertificate(certFile, keyFile string) Option {
	return func(c *endpointConfig) { c.certFile, c.keyFile = certFile, keyFile }
}

// WithName sets the name that is shown in status and stored with failures. The default is HOST:PID.
func WithName(name string) WorkerOption {
	return workerOption(func(c *workerConfig) { c.name = name })
}

// WithHeartbeatInterval sets how often each side sends a frame. Each gives the other up after
// three silent intervals. The default is 5 s.
func WithHeartbeatInterval(interval time.Duration) WorkerOption {
	return workerOption(func(c *workerConfig) { c.heartbeat = interval })
}

// WithReattachGrace sets how long the gateway keeps the worker's leases after a stream breaks.
// With zero they go to other workers at once, and their handlers are cancelled. The default is 10 s.
func WithReattachGrace(grace time.Duration) WorkerOption {
	return workerOption(func(c *workerConfig) { c.reattachGrace = grace })
}

// WithDrainTimeout sets how long running handlers have to finish once the worker is told to stop.
// The default is 20 s.
func WithDrainTimeout(timeout time.Duration) WorkerOption {
	return workerOption(func(c *workerConfig) { c.drainTimeout = timeout })
}

// WithMaxFrameBytes sets the largest frame, and so the largest message, that the worker takes.
// The default is 16 MiB.
func WithMaxFrameBytes(n int) WorkerOption {
	return workerOption(func(c *workerConfig) { c.maxFrameBytes = n })
}

// WithLogger sets where the worker logs. The default is [slog.Default].
func WithLogger(log *slog.Logger) WorkerOption {
	return workerOption(func(c *workerConfig) { c.log = log })
}

// WithConcurrency sets how many calls of the handler run at once, counting cancelled ones that
// have yet to return. The default is 1.
func WithConcurrency(n int) HandlerOption {
	return func(c *handlerConfig) { c.concurrency = n }
}

// WithHandlerVersion sets the version that is stored with failures, so that those of one release
// can be found.
func WithHandlerVersion(version string) HandlerOption {
	return func(c *handlerConfig) { c.version = version }
}

// WithMaxInFlightBytes sets how many bytes of payload are held at once. One message is always
// allowed. The default is 64 MiB.
func WithMaxInFlightBytes(n int64) HandlerOption {
	return func(c *handlerConfig) { c.maxBytes = n }
}
