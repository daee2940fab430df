import { getErrorMessage } from '../../../common/errors.ts';
import { createCommand, isReplyError } from '../protocol/commands.ts';
import type { ReplicaCounts, ServerStatus } from '../protocol/server-status.ts';
import type { RedisSettings } from '../redis-settings.ts';
import type { ReconnectingClient } from './reconnecting-client.ts';

/** How long replicas that have disconnected are still expected: one may have been promoted. */
const REPLICA_LOSS_TIMEOUT_MS = 5000;
const DENIED_PATTERN = /NOPERM|unknown command|unsupported|not (allowed|supported|available)/i;

/** Too few replicas acknowledged a write, so its result must not be used. */
export class ReplicationError extends Error {
  override name = 'ReplicationError';
}

/** Tracks whether a primary has replicas, and waits for their acknowledgements with `WAIT`. */
export class ReplicaTracker {
  /** Undefined while no replica is expected. */
  private replicaLastSeenAt: number | undefined;
  private runId: string | undefined;
  private isWaitDenied = false;
  /** The `WAIT` that has not been sent yet, which all callers share until then. */
  private nextWait: Promise<number> | undefined;
  private runningWait: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly client: ReconnectingClient,
    private readonly settings: RedisSettings,
  ) {}

  get requiredAckCount(): number {
    return (
      this.settings.replicaAcks ??
      (this.replicaLastSeenAt === undefined || this.isWaitDenied ? 0 : 1)
    );
  }

  /** Throws while expected replicas are missing, so that the primary is looked up again within the grace. */
  async update({ runId, replicaCounts }: ServerStatus, isNewConnection: boolean): Promise<void> {
    if (runId !== this.runId) this.replicaLastSeenAt = undefined;
    this.runId = runId;
    // An empty runId means that INFO is denied.
    const { onlineCount, responsiveCount } = runId
      ? replicaCounts
      : await this.countReplicasWithWait(isNewConnection);
    const now = performance.now();
    if (onlineCount > 0) this.replicaLastSeenAt = now;
    if (responsiveCount > 0 || this.replicaLastSeenAt === undefined) return;
    if (!isNewConnection) throw new Error('The primary has lost its replicas.');
    // Only on a new connection, which has no grant that still awaits an acknowledgement.
    if (now - this.replicaLastSeenAt <= REPLICA_LOSS_TIMEOUT_MS) return;
    this.replicaLastSeenAt = undefined;
    if (this.settings.replicaAcks !== undefined) return;
    this.settings.logger.warn(
      'The Redis primary has lost its replicas. Locks are granted without one until it reconnects.',
    );
  }

  /** Resolves once enough replicas have all that was written so far on this socket. */
  async waitForAcks(deadline: number): Promise<void> {
    const { socketGeneration } = this.client;
    for (;;) {
      const ackCount = await this.joinNextWait();
      if (this.client.socketGeneration !== socketGeneration)
        throw new Error('The connection was closed.');
      if (ackCount >= this.requiredAckCount) return;
      if (this.isWaitDenied)
        throw new ReplicationError('replicaAcks needs the WAIT command, which Redis denies.');
      if (performance.now() + 2 * this.waitTimeoutMs >= deadline) {
        throw new ReplicationError(
          `${ackCount} of the ${this.requiredAckCount} replicas required acknowledged the write before the timeout.`,
        );
      }
    }
  }

  /** `WAIT` blocks its connection, so each is short, and renewals are served between two. */
  private get waitTimeoutMs(): number {
    return Math.ceil(Math.min(this.settings.timeoutMs / 16, 500));
  }

  private joinNextWait(): Promise<number> {
    return (this.nextWait ??= this.runningWait.then(() => {
      this.nextWait = undefined;
      const ackCount = this.sendWaitCommand(this.requiredAckCount, this.waitTimeoutMs);
      this.runningWait = ackCount.catch(() => {});
      return ackCount;
    }));
  }

  private async countReplicasWithWait(isNewConnection: boolean): Promise<ReplicaCounts> {
    // WAIT for 0 replicas returns at once, but counts only those that happen to be up to date.
    const expectedCount = isNewConnection || this.replicaLastSeenAt !== undefined ? 1 : 0;
    const count = this.isWaitDenied ? 0 : await this.sendWaitCommand(expectedCount, 50);
    return { onlineCount: count, responsiveCount: count };
  }

  private async sendWaitCommand(replicaCount: number, timeoutMs: number): Promise<number> {
    try {
      const ackCount = await this.client.sendCommand<number>(
        createCommand('wait', replicaCount, timeoutMs),
      );
      this.isWaitDenied = false;
      return ackCount;
    } catch (error) {
      if (!isReplyError(error) || !DENIED_PATTERN.test(getErrorMessage(error))) throw error;
      if (!this.isWaitDenied && this.replicaLastSeenAt !== undefined) {
        this.settings.logger.warn(
          `Replicas cannot confirm locks without the WAIT command: ${getErrorMessage(error)}`,
        );
      }
      this.isWaitDenied = true;
      return 0;
    }
  }
}
