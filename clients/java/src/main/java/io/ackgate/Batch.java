package io.ackgate;

import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;

/** The messages of one call of a batch handler: at least one. Any thread may use it. */
public final class Batch implements Iterable<Message> {
  private final List<Message> messages;

  /** Made on the first answer, with null for each message that has none. */
  private Map<Message, Verdict> answers;

  Batch(List<Message> messages) {
    this.messages = List.copyOf(messages);
  }

  /** In the order of their delivery. The list cannot be changed. */
  public List<Message> messages() {
    return messages;
  }

  /** How many messages there are. */
  public int size() {
    return messages.size();
  }

  @Override
  public Iterator<Message> iterator() {
    return messages.iterator();
  }

  /**
   * Gives one message a verdict of its own, which is sent when the handler ends and holds even if
   * the handler throws. The last answer counts.
   */
  public synchronized void answer(Message message, Verdict verdict) {
    Objects.requireNonNull(verdict, "verdict");
    if (answers == null) {
      answers = new IdentityHashMap<>(messages.size());
      messages.forEach(each -> answers.put(each, null));
    }
    if (!answers.containsKey(message)) {
      throw new IllegalArgumentException(message + " is not in this batch");
    }
    answers.put(message, verdict);
  }

  /** Restarts the timeout of every message. Never blocks. */
  public void progress() {
    messages.forEach(Message::progress);
  }

  /** Whether every message is cancelled. */
  public boolean isCancelled() {
    for (Message message : messages) {
      if (!message.isCancelled()) {
        return false;
      }
    }
    return true;
  }

  /** Completes when every message is cancelled, and otherwise never. */
  public CompletionStage<Void> cancellation() {
    return CompletableFuture.allOf(
            messages.stream()
                .map(message -> message.lease.cancellation())
                .toArray(CompletableFuture<?>[]::new))
        .minimalCompletionStage();
  }

  @Override
  public String toString() {
    return size() == 1 ? messages.get(0).toString() : size() + " messages from " + messages.get(0);
  }

  synchronized Verdict verdictOf(Message message, Verdict otherwise) {
    Verdict own = answers == null ? null : answers.get(message);
    return own == null ? otherwise : own;
  }
}
