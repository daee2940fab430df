import { addAbortListener } from 'node:events';
import { waitWithTimeout } from '../common/async-utils.ts';
import {
  type LockKey,
  LockLostError,
  LockUnavailableError,
  getErrorMessage,
  formatKey,
} from '../common/errors.ts';
import { FailureLog } from '../common/failure-log.ts';
import type { ActiveLease } from './active-lease.ts';
import type { Lease } from './lease.ts';
import type { LockSettings } from './lock-options.ts';
import type { Locker } from './locker.ts';

/** Prevents a busy loop during an outage, or when the leader callback fails immediately. */
const ELECTION_RETRY_DELAY_MS = 500;

/**
 * The election loop of one `@OnLeadership` method. It waits for the lock without a deadline, runs
 * `leaderCallback`, and holds the lock until the lease is lost or the callback throws. It then
 * queues again, until `stop()`.
 */
export class LeaderElection {
  private readonly stopController = new AbortController();
  private readonly stopped = waitForAbort(this.stopController.signal);
  private electionLoop: Promise<void> | undefined;
  private lease: ActiveLease | undefined;
  private readonly failureLog: FailureLog;

  constructor(
    private readonly locker: Locker,
    private readonly key: LockKey,
    private readonly settings: LockSettings,
    private readonly leaderCallback: (lease: Lease) => unknown,
  ) {
    this.failureLog = new FailureLog(locker.logger);
  }

  start(): void {
    this.electionLoop ??= this.runElectionLoop();
  }

  /** Aborts the lease's signal, and releases the lock once `leaderCallback` has settled. */
  async stop(timeoutMs: number): Promise<void> {
    const reason = new LockLostError(this.key, 'the app is shutting down');
    this.stopController.abort(reason);
    this.lease?.abort(reason);
    if (this.electionLoop) await waitWithTimeout(timeoutMs, this.electionLoop);
  }

  private async runElectionLoop(): Promise<void> {
    const { signal } = this.stopController;
    const settings = { ...this.settings, waitMs: Infinity, renew: true, reentrant: false, signal };
    while (!signal.aborted) {
      try {
        await this.locker.runWithLock(this.key, (lease) => this.runAsLeader(lease), settings);
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof LockUnavailableError) {
          this.failureLog.warn(
            `The leader election for ${formatKey(this.key)} failed, and will be retried`,
            error.cause,
          );
        } else if (!(error instanceof LockLostError)) {
          // The lease has logged its own loss.
          this.logLeaderError(error);
        }
      }
      if (!signal.aborted) await waitWithTimeout(ELECTION_RETRY_DELAY_MS, this.stopped);
    }
  }

  private async runAsLeader(lease: ActiveLease): Promise<void> {
    if (this.stopController.signal.aborted) return;
    this.lease = lease;
    lease.markIndefinite();
    try {
      await this.leaderCallback(lease);
      await waitForAbort(lease.signal);
    } catch (error) {
      if (!lease.signal.aborted) this.logLeaderError(error);
      // Cancels any tasks that `leaderCallback` started, before the next leader starts.
      lease.abort(new LockLostError(this.key, 'the leader threw'));
    } finally {
      this.lease = undefined;
    }
  }

  private logLeaderError(error: unknown): void {
    this.locker.logger.error(
      `The leader of ${formatKey(this.key)} failed, and will re-enter the election: ${getErrorMessage(error)}`,
    );
  }
}

function waitForAbort(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => addAbortListener(signal, resolve));
}
