package ackgate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestServers(t *testing.T) {
	for server, want := range map[string]string{
		"gateway":          "gateway:7420 false",
		" gateway:1 ":      "gateway:1 false",
		"http://gateway":   "gateway:80 false",
		"https://gateway/": "gateway:443 true",
		"[::1]:9":          "[::1]:9 false",
	} {
		e := must(newEndpoint(endpointConfig{server: server}))
		equal(t, fmt.Sprint(e.address, " ", e.tls), want)
	}
}

func TestOptionsOverrideTheEnvironment(t *testing.T) {
	equal(t, must(NewWorker()).endpoint.address, "127.0.0.1:7420")
	t.Setenv("ACKGATE_SERVER", "theirs:1")
	t.Setenv("ACKGATE_TOKEN", "secret\n")
	w := must(NewWorker(WithServer("")))
	equal(t, w.endpoint.address+" "+w.endpoint.token, "theirs:1 secret")
	equal(t, strings.Contains(fmt.Sprintf("%+v", w), "secret"), false)
	w = must(NewWorker(WithServer("ours:2"), WithToken("")))
	equal(t, w.endpoint.address+" "+w.endpoint.token, "ours:2 ")
}

func TestBadSettingsAreNamedWithoutTheirSecrets(t *testing.T) {
	junk := filepath.Join(t.TempDir(), "junk.pem")
	equal(t, os.WriteFile(junk, []byte("secret"), 0o600), nil)
	for _, c := range []struct {
		option WorkerOption
		text   string
	}{
		{WithServer("nats://gateway"), "HOST:PORT"},
		{WithServer("https://user:secret@gateway"), "HOST:PORT"},
		{WithServer("gateway:secret"), "HOST:PORT"},
		{WithServer("gateway:65536"), "HOST:PORT"},
		{WithServer("gateway/path"), "HOST:PORT"},
		{WithServer(":7420"), "HOST:PORT"},
		{WithToken("secret\nmore"), "printable ASCII"},
		{WithCAFile(junk + ".missing"), "junk.pem.missing"},
		{WithCAFile(junk), "no PEM certificate"},
		{WithClientCertificate(junk, ""), "go together"},
		{WithClientCertificate(junk, junk), "client certificate"},
		{WithHeartbeatInterval(0), "heartbeat"},
		{WithMaxFrameBytes(0), "frame"},
	} {
		_, err := NewWorker(c.option)
		if text := fmt.Sprint(err); !strings.Contains(text, c.text) || strings.Contains(text, "secret") {
			t.Errorf("want %q, got %v", c.text, err)
		}
	}
}
