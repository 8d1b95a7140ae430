/** The errors that the SDK gives to its caller. */

/** The gateway refused a worker for a reason that trying again cannot cure. */
export class WorkerError extends Error {
  override readonly name = "WorkerError";

  constructor(
    readonly subscription: string,
    /** The name of the gRPC status, such as `UNAUTHENTICATED`. */
    readonly code: string,
    /** The gateway's text. */
    readonly reason: string,
  ) {
    super(`${subscription}: ${code}: ${reason}`);
  }
}

/** Where a message is stored. */
export interface Published {
  readonly stream: string;
  readonly sequence: bigint;
  /** The stream already had this id, at `sequence`, and stored nothing new. */
  readonly duplicate: boolean;
  /** For people: why the message may never run although it is stored. */
  readonly warning?: string;
}

/** Only with `unconfirmed` may the message have been stored: send it again with the same id. */
export type PublishErrorKind =
  "no_stream" | "refused" | "unconfirmed" | "invalid" | "denied" | "not_sent";

/** A message was not confirmed. `kind` and `reason` are those of the first that failed. */
export class PublishError extends Error {
  override readonly name = "PublishError";

  constructor(
    readonly kind: PublishErrorKind,
    readonly reason: string,
    /** What became of each message given, in order. */
    readonly results: readonly (Published | PublishError)[] = [],
  ) {
    const failed = results.filter((result) => result instanceof PublishError).length;
    const count = results.length > 1 ? ` (${failed} of ${results.length} messages failed)` : "";
    super(`${kind}: ${reason}${count}`);
  }
}
