/** `console`, pino and winston all fit. A line never holds a payload or a token. */
export interface Logger {
  debug(line: string): void;
  info(line: string): void;
  warn(line: string): void;
  error(line: string): void;
}

function ignore(): void {
  // Only faults are shown by default.
}

function print(line: string): void {
  console.error("ackgate: %s", line);
}

export const defaultLogger: Logger = { debug: ignore, info: ignore, warn: print, error: print };
