package io.ackgate;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandleProxies;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * Takes over SIGTERM and SIGINT while any worker is in {@link Worker#run}.
 *
 * <p>A shutdown hook would not do: other hooks would close connection pools and loggers under the
 * handlers that are draining, and the JVM would halt before the code after {@code run} had its
 * turn. The JDK's only means is {@code sun.misc.Signal}, which javac warns of, hence the
 * reflection.
 */
final class Signals {
  private static final List<Supervisor> RUNNING = new CopyOnWriteArrayList<>();
  private static final Map<String, Object> REPLACED = new HashMap<>();

  private Signals() {}

  static synchronized void add(Supervisor supervisor) {
    RUNNING.add(supervisor);
    if (RUNNING.size() == 1) {
      take("TERM", () -> RUNNING.forEach(Supervisor::stop));
      take("INT", () -> RUNNING.forEach(Supervisor::stopOrHurry));
    }
  }

  static synchronized void remove(Supervisor supervisor) {
    RUNNING.remove(supervisor);
    if (RUNNING.isEmpty()) {
      REPLACED.forEach(Signals::giveBack);
      REPLACED.clear();
    }
  }

  private static void take(String name, Runnable action) {
    try {
      MethodHandle run =
          MethodHandles.lookup()
              .findVirtual(Runnable.class, "run", MethodType.methodType(void.class))
              .bindTo(action);
      Object handler =
          MethodHandleProxies.asInterfaceInstance(
              Class.forName("sun.misc.SignalHandler"),
              MethodHandles.dropArguments(run, 0, Object.class));
      REPLACED.put(name, handle(name, handler));
    } catch (ReflectiveOperationException | RuntimeException error) {
      String text = "it cannot be handled, as with -Xrs or without the module jdk.unsupported";
      Log.log(System.Logger.Level.WARNING, "SIG" + name, text + ", so it will not start a drain");
    }
  }

  private static void giveBack(String name, Object handler) {
    try {
      handle(name, handler);
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException("could not restore the handler of SIG" + name, error);
    }
  }

  /** Returns the handler that this replaces. */
  private static Object handle(String name, Object handler) throws ReflectiveOperationException {
    Class<?> signal = Class.forName("sun.misc.Signal");
    return signal
        .getMethod("handle", signal, Class.forName("sun.misc.SignalHandler"))
        .invoke(null, signal.getConstructor(String.class).newInstance(name), handler);
  }
}
