package ackgate

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

var defaultPorts = map[string]string{"": "7420", "http": "80", "https": "443"}

// endpoint is where the gateway is and how to be let in.
type endpoint struct {
	endpointConfig
	address string
	tls     bool
}

func endpointFromEnv() endpointConfig {
	return endpointConfig{
		server:   cmp.Or(os.Getenv("ACKGATE_SERVER"), "127.0.0.1:7420"),
		token:    os.Getenv("ACKGATE_TOKEN"),
		caFile:   os.Getenv("ACKGATE_CA_FILE"),
		certFile: os.Getenv("ACKGATE_CERT_FILE"),
		keyFile:  os.Getenv("ACKGATE_KEY_FILE"),
	}
}

func newEndpoint(c endpointConfig) (*endpoint, error) {
	scheme, address, ok := parseServer(c.server)
	if !ok {
		// The address is not quoted, since a wrong one may hold a password.
		return nil, errors.New("the server must be HOST:PORT, http://HOST:PORT or https://HOST:PORT")
	}
	c.token = strings.TrimSpace(c.token)
	if strings.ContainsFunc(c.token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("the token must be printable ASCII")
	}
	if (c.certFile == "") != (c.keyFile == "") {
		return nil, errors.New(
			"a client certificate (ACKGATE_CERT_FILE) and its key (ACKGATE_KEY_FILE) go together")
	}
	// The files are read again later, when the program may be in another directory.
	for _, file := range []*string{&c.caFile, &c.certFile, &c.keyFile} {
		if *file != "" {
			absolute, err := filepath.Abs(*file)
			if err != nil {
				return nil, err
			}
			*file = absolute
		}
	}
	e := &endpoint{c, address, scheme == "https" || c.caFile != "" || c.certFile != ""}
	if _, err := e.loadTLS(); err != nil {
		return nil, err
	}
	return e, nil
}

func parseServer(server string) (scheme, address string, ok bool) {
	server = strings.TrimSpace(server)
	if !strings.Contains(server, "://") {
		server = "//" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return "", "", false
	}
	port, known := defaultPorts[u.Scheme]
	port = cmp.Or(u.Port(), port)
	_, err = strconv.ParseUint(port, 10, 16)
	extras := strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.User != nil
	ok = known && err == nil && u.Hostname() != "" && !extras
	return u.Scheme, net.JoinHostPort(u.Hostname(), port), ok
}

func (e *endpoint) loadTLS() (*tls.Config, error) {
	config := &tls.Config{}
	if e.caFile != "" {
		pem, err := os.ReadFile(e.caFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA file %s holds no PEM certificate", e.caFile)
		}
	}
	if e.certFile != "" {
		pair, err := tls.LoadX509KeyPair(e.certFile, e.keyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate %s and its key: %w", e.certFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// dial returns a client with a connection of its own, which it makes on first use.
func (e *endpoint) dial() (*grpc.ClientConn, error) {
	creds := insecure.NewCredentials()
	if e.tls {
		creds = reloadingTLS{credentials.NewTLS(nil), e}
	}
	// With passthrough each connection looks the name up, where gRPC's resolver would wait 30 s.
	target := url.URL{Scheme: "passthrough", Path: "/" + e.address}
	return grpc.NewClient(target.String(),
		grpc.WithTransportCredentials(creds),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{
			Time: 30 * time.Second, Timeout: 10 * time.Second,
		}),
		// gRPC's own backoff grows to two minutes, which would outlast the gateway's absence.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: grpcbackoff.Config{
				BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second,
			},
			MinConnectTimeout: 20 * time.Second,
		}),
	)
}

// authorize replaces any metadata in ctx, which was meant for another service, with the token.
func (e *endpoint) authorize(ctx context.Context) context.Context {
	md := metadata.MD{}
	if e.token != "" {
		md.Set("authorization", "Bearer "+e.token)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// reloadingTLS reads the files for each handshake, so that certificates can be rotated.
type reloadingTLS struct {
	credentials.TransportCredentials
	endpoint *endpoint
}

func (r reloadingTLS) ClientHandshake(
	ctx context.Context, authority string, conn net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	config, err := r.endpoint.loadTLS()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

func (r reloadingTLS) Clone() credentials.TransportCredentials { return r }
