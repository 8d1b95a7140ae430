package ackgate

import (
	"fmt"
	"testing"
)

func TestHeadersIgnoreLetterCase(t *testing.T) {
	original := Headers{{"Tag", "x"}, {"Other", "z"}, {"tag", "y"}}
	equal(t, original.Get("TAG"), "x")
	equal(t, original.Get("none"), "")

	changed := original
	changed.Set("TAG", "new")
	equal(t, changed.Keys(), []string{"Other", "TAG"})
	equal(t, original.Values("TAG"), []string{"x", "y"})
}

func TestTraceContextNeedsATraceparent(t *testing.T) {
	msg := &Message{Headers: Headers{{"Tracestate", "a=1"}, {"tracestate", "b=2"}}}
	equal(t, fmt.Sprintln(msg.TraceContext()), " \n")
	msg.Headers.Set("TraceParent", "parent")
	equal(t, fmt.Sprintln(msg.TraceContext()), "parent a=1,b=2\n")
}

func TestAPrintedMessageHasNoPayload(t *testing.T) {
	msg := &Message{ID: "a", Subject: "orders.1", Attempt: 2, Payload: []byte("secret")}
	equal(t, fmt.Sprintf("%+v", msg), `message "a" on "orders.1", attempt 2`)
}
