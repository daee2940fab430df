/** Redis wrote the key for a waiter at `serverTimeMs`, with a TTL of `durationMs`. */
export interface Handoff {
  readonly fencingToken: number;
  readonly serverTimeMs: number;
  readonly durationMs: number;
  readonly epochId: string;
}

export interface HandoffMessage {
  /** Identifies the waiter; see {@link formatMessageKey}. */
  readonly messageKey: string;
  /** Undefined if the message only asks the waiter to poll. */
  readonly handoff: Handoff | undefined;
}

/** The claims of a list of keys share one owner value, so a message names the lock key too. */
export function formatMessageKey(ownerValue: string, lockKey: string): string {
  return `${ownerValue} ${lockKey}`;
}

/** Parses `<token> <time> <duration> <epoch>|<message key>`, or `|<message key>`. */
export function parseHandoffMessage(text: string): HandoffMessage {
  const separatorIndex = text.indexOf('|');
  const messageKey = text.slice(separatorIndex + 1);
  if (separatorIndex === 0) return { messageKey, handoff: undefined };
  const [fencingToken, serverTimeMs, durationMs, epochId = ''] = text
    .slice(0, separatorIndex)
    .split(' ');
  return {
    messageKey,
    handoff: {
      fencingToken: Number(fencingToken),
      serverTimeMs: Number(serverTimeMs),
      durationMs: Number(durationMs),
      epochId,
    },
  };
}
