/**
 * Workers and publishers for Ackgate. Start at {@link io.ackgate.Worker} or {@link
 * io.ackgate.Publisher}.
 *
 * <p>No parameter may be null unless its method says so.
 */
package io.ackgate;
