import { type Duration, parseTtl } from '../common/duration.ts';
import {
  type LockKey,
  LockLostError,
  LockUnavailableError,
  getErrorMessage,
} from '../common/errors.ts';
import { type Grant, type GrantListener, computeValidUntil } from '../common/lock-store.ts';
import type { TimerBucket, TimerTask } from '../common/timer-scheduler.ts';
import { ActiveLease } from './active-lease.ts';
import type { LeaseState } from './lease-state.ts';
import { warnIfHeldTooLong, warnReleaseFailed } from './lease-warnings.ts';
import type { LockRequest } from './lock-request.ts';
import type { LockRuntime } from './lock-runtime.ts';

const GRANT_MISSING_REASON = 'it was deleted, taken over, or lost by Redis';

/**
 * The state machine of one grant. It renews the grant on a timer, and aborts `signal` if the grant
 * is lost. `release()` reaches the store once, in any state.
 */
export class HeldLease extends ActiveLease implements GrantListener, TimerTask {
  bucket: TimerBucket | undefined;
  setIndex = 0;
  lossError: LockLostError | undefined;
  private lossReason = '';
  private state: LeaseState = 'held';
  private isRenewing = false;
  private renewalError: unknown;
  private abortController: AbortController | undefined;

  constructor(
    private readonly runtime: LockRuntime,
    readonly request: LockRequest,
    private readonly grant: Grant,
    private readonly acquiredAt: number,
  ) {
    super();
    runtime.beginTask();
    grant.listener = this;
    this.scheduleNextCheck(acquiredAt);
  }

  get key(): LockKey {
    return this.request.key;
  }

  get value(): string {
    return this.grant.ownerValue;
  }

  get fencingToken(): number {
    return this.grant.fencingToken;
  }

  get signal(): AbortSignal {
    if (!this.held && this.lossError) this.abort(this.lossError);
    return (this.abortController ??= new AbortController()).signal;
  }

  get held(): boolean {
    if (this.state === 'held' && performance.now() >= this.validUntil) this.handleExpiry();
    return this.state === 'held';
  }

  async extend(ttl?: Duration): Promise<void> {
    const ttlMs = ttl === undefined ? this.request.ttlMs : parseTtl('ttl', ttl);
    try {
      if (this.held) await this.extendGrant(ttlMs);
    } catch (cause) {
      throw this.lossError ?? new LockUnavailableError(this.key, cause);
    }
    if (!this.held) throw this.lossError ?? new LockLostError(this.key, 'it was already released');
  }

  async release(): Promise<boolean> {
    if (this.wasReleased) return false;
    this.wasReleased = true;
    const { runtime, key, request } = this;
    const now = performance.now();
    if (this.state === 'held' && now >= this.validUntil) this.handleExpiry();
    const holdMs = now - this.acquiredAt;
    runtime.beginTask();
    this.stopMonitoring('released');
    let wasHeld = false;
    try {
      const { holdAtLeastMs, schedule } = request.settings;
      const retainMs = Math.max(0, holdAtLeastMs - holdMs, (schedule?.retainUntil ?? 0) - now);
      wasHeld = await this.grant.release(Math.ceil(retainMs));
      if (wasHeld && schedule) await schedule.onReleased?.(this);
      if (!wasHeld && !this.lossError) this.reportLoss(GRANT_MISSING_REASON);
    } catch (error) {
      if (!this.lossError) warnReleaseFailed(runtime, key, error);
    }
    if (!this.lossError) runtime.events.observer?.next({ type: 'released', key, holdMs });
    else if (!request.settings.renew) runtime.logger.warn(this.lossError.message);
    runtime.endTask();
    return wasHeld && !this.lossError;
  }

  onTimer(): void {
    const now = performance.now();
    if (now >= this.validUntil) this.handleExpiry();
    else if (this.shouldRenew) this.startRenewal(now);
    else this.scheduleNextCheck(now);
  }

  createLossError(): LockLostError {
    return new LockLostError(this.key, this.lossReason, { cause: this.lossError });
  }

  abort(reason: LockLostError): void {
    (this.abortController ??= new AbortController()).abort(reason);
  }

  onValidityReduced(): void {
    if (this.held) this.scheduleNextCheck(performance.now());
  }

  markLost(reason: string): void {
    if (this.state !== 'held') return;
    this.stopMonitoring('lost');
    this.grant.abandon();
    this.reportLoss(reason);
  }

  /** Leaves the key to expire. The store no longer verifies or restores it. */
  abandon(): void {
    this.detach();
    this.grant.abandon();
  }

  /** Stops renewal and expiry checks, and leaves the grant unchanged. */
  detach(): void {
    this.stopMonitoring('detached');
  }

  private stopMonitoring(nextState: Exclude<LeaseState, 'held'>): void {
    if (this.state !== 'held') return;
    this.state = nextState;
    this.runtime.scheduler.cancelTask(this);
    this.runtime.endTask();
  }

  private get maxHoldEndsAt(): number {
    return this.acquiredAt + this.request.settings.holdAtMostMs;
  }

  private get validUntil(): number {
    return Math.min(this.grant.validUntil, this.maxHoldEndsAt);
  }

  /** False without `renew`, or once the TTL in the store reaches `holdAtMost`. */
  private get isRenewable(): boolean {
    const { settings, ttlMs } = this.request;
    return (
      settings.renew && this.grant.validUntil < computeValidUntil(this.maxHoldEndsAt - ttlMs, ttlMs)
    );
  }

  private get shouldRenew(): boolean {
    return this.isRenewable && !this.isRenewing;
  }

  /** Schedules the next renewal, after about a third of the TTL, or else the expiry check. */
  private scheduleNextCheck(now: number): void {
    if (this.state !== 'held') return;
    const { ttlMs } = this.request;
    const expiresAt = this.validUntil;
    const renewAt = Math.max(expiresAt - ttlMs * 0.6, now + Math.min(ttlMs / 10, 100));
    const nextCheckAt = this.shouldRenew ? Math.min(renewAt, expiresAt) : expiresAt;
    this.runtime.scheduler.scheduleTask(this, nextCheckAt, now);
  }

  private startRenewal(now: number): void {
    this.isRenewing = true;
    this.scheduleNextCheck(now);
    const onSettled = (error?: unknown): void => {
      this.isRenewing = false;
      this.renewalError = error;
      this.scheduleNextCheck(performance.now());
    };
    this.extendGrant(this.request.ttlMs).then(onSettled, onSettled);
    warnIfHeldTooLong(this.runtime, this, now - this.acquiredAt);
  }

  private async extendGrant(ttlMs: number): Promise<void> {
    const allowedMs = Math.max(
      1,
      Math.ceil(Math.min(ttlMs, this.maxHoldEndsAt - performance.now())),
    );
    if (!(await this.grant.renew(allowedMs, this.grant.fencingToken)))
      this.markLost(GRANT_MISSING_REASON);
  }

  private handleExpiry(): void {
    if (this.grant.validUntil === 0) return this.markLost(GRANT_MISSING_REASON);
    if (!this.request.settings.renew) return this.markLost('it expired before it was released');
    if (!this.isRenewable) return this.markLost('it reached holdAtMost');
    const cause = this.renewalError ?? 'Redis did not reply, or the event loop was blocked';
    this.markLost(`it could not be renewed in time (${getErrorMessage(cause)})`);
  }

  private reportLoss(reason: string): void {
    const { runtime, key } = this;
    this.state = 'lost';
    this.lossReason = reason;
    const error = (this.lossError = new LockLostError(key, reason));
    // A lease without `renew` may expire on purpose, so only a later `release()` logs its loss.
    if (this.request.settings.renew) runtime.logger.warn(error.message);
    runtime.events.observer?.next({
      type: 'lost',
      key,
      holdMs: performance.now() - this.acquiredAt,
      error,
    });
    this.abortController?.abort(error);
  }
}
