package ackgate

import (
	"math/rand/v2"
	"time"
)

// Each wait is under a third of the outage so far: a deploy is noticed within a fraction of a
// second, and a takeover well within the reattach grace.
const (
	firstWait   = 50 * time.Millisecond
	longestWait = 5 * time.Second
	stableAfter = time.Second
)

// backoff says how long to wait before opening the next stream.
type backoff struct {
	next, afterReady time.Duration
}

func newBackoff() backoff { return backoff{firstWait, firstWait} }

// worked starts the backoff again after a stream that was ready, unless such streams keep ending
// at once.
func (b *backoff) worked(lasted time.Duration) {
	if lasted >= stableAfter {
		b.afterReady = firstWait
	}
	b.next, b.afterReady = b.afterReady, grow(b.afterReady)
}

func (b *backoff) delay() time.Duration {
	half := b.next / 2
	b.next = grow(b.next)
	return half + rand.N(half)
}

func grow(wait time.Duration) time.Duration { return min(wait*13/10, longestWait) }
