import { getErrorMessage, StoreClosedError } from './errors.ts';
import type { LockLogger } from './logger.ts';

const REPEAT_INTERVAL_MS = 60_000;

/** Logs failures that no caller receives. An outage repeats its cause, so each is logged once a minute. */
export class FailureLog {
  /** In the order of their timestamps. */
  private readonly loggedAtByCause = new Map<string, number>();

  constructor(private readonly logger: LockLogger) {}

  warn(summary: string, error: unknown): void {
    const now = performance.now();
    for (const [cause, loggedAt] of this.loggedAtByCause) {
      if (now - loggedAt < REPEAT_INTERVAL_MS) break;
      this.loggedAtByCause.delete(cause);
    }
    const cause = getErrorMessage(error);
    if (error instanceof StoreClosedError || this.loggedAtByCause.has(cause)) return;
    this.loggedAtByCause.set(cause, now);
    this.logger.warn(`${summary}: ${cause}`);
  }
}
