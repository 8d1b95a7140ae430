package io.ackgate;

import java.io.Serializable;

/** What became of one message that was given to a {@link Publisher}. */
public sealed interface PublishResult extends Serializable permits Published, Unpublished {}
