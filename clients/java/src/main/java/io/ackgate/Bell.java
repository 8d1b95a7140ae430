package io.ackgate;

import java.util.concurrent.locks.LockSupport;

/**
 * Wakes one thread, which then looks at everything again. Only the first ring pays for the wake-up.
 * What the others announce gathers meanwhile, and that fills frames with no timer.
 */
final class Bell {
  private volatile boolean rung;
  private volatile Thread waiter;

  void ring() {
    if (!rung) {
      rung = true;
      LockSupport.unpark(waiter);
    }
  }

  /** Returns at once if rung since the last return, and may return early for no reason. */
  void await(long nanos) {
    waiter = Thread.currentThread();
    if (!rung) {
      LockSupport.parkNanos(this, nanos);
      // A stray interrupt would otherwise turn every later wait into a spin.
      Thread.interrupted();
    }
    rung = false;
  }
}
