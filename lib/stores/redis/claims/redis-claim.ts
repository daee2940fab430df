import { setTimeout as sleep } from 'node:timers/promises';
import { formatKey } from '../../../common/errors.ts';
import {
  type AcquireStatus,
  type Claim,
  type ClaimRequest,
  computeValidUntil,
  type GrantListener,
} from '../../../common/lock-store.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import { Opcode } from '../protocol/opcodes.ts';
import { Operation, type OperationOwner } from '../protocol/operation.ts';
import { ConflictReply, type OperationReply } from '../protocol/replies.ts';
import { getSocketTimeoutMs, type RedisSettings } from '../redis-settings.ts';
import type { GrantedClaim } from './claim-registry.ts';

/** What a store shares with its claims. */
export interface ClaimContext {
  readonly settings: RedisSettings;
  readonly keyLayout: KeyLayout;
  readonly registry: {
    addGrantedClaim(claim: GrantedClaim): void;
    deleteGrantedClaim(claim: GrantedClaim): void;
  };
  sendOperation(operation: Operation): void;
}

/**
 * - `pending`: acquiring, or queued.
 * - `dequeuing`: making its last attempt, at the deadline of a wait.
 * - `granted`: verified, and restored after a restart.
 * - `abandoned`: lost, or left to expire. It can still be released.
 * - `closed`: released, or ended by a conflict.
 */
export type ClaimState = 'pending' | 'dequeuing' | 'granted' | 'abandoned' | 'closed';

/** One owner value's claim in Redis: it acquires, renews and releases, and cleans up after timeouts. */
export class RedisClaim implements Claim, OperationOwner, GrantedClaim {
  readonly storedNames: readonly string[];
  readonly ownerValue: string;
  state: ClaimState = 'pending';
  hashSlot: number | undefined;
  fencingToken = 0;
  validUntil = 0;
  retryAfterMs = 0;
  listener: GrantListener | undefined;
  setIndex = 0;
  /** When the key expires, without the safety margin of `validUntil`. */
  private expiresAt = 0;
  private cancellationDeadline = 0;
  private isVerifying = false;
  /** Cleared by the grant. */
  private firstAcquire: Operation | undefined;
  /** True after a second acquire request, which Redis may have applied even if not the first. */
  private hasRepeatedAcquire = false;
  /** True if an acquire request was resent, so that Redis may still execute the earlier copy. */
  private mayHaveDuplicateInFlight = false;

  constructor(
    protected readonly context: ClaimContext,
    protected readonly request: ClaimRequest,
  ) {
    this.storedNames = context.keyLayout.toStoredNames(request.keys);
    this.ownerValue = request.ownerValue;
  }

  tryAcquire(): Promise<AcquireStatus> {
    return this.sendAcquire(Opcode.tryAcquire, 0);
  }

  waitForGrant(): Promise<void> {
    throw new Error('waitForGrant needs a claim with shouldEnqueue.');
  }

  tryAcquireOrDequeue(): Promise<AcquireStatus> {
    throw new Error('tryAcquireOrDequeue needs a claim with shouldEnqueue.');
  }

  async renew(ttlMs: number, fencingToken: number): Promise<boolean> {
    if (this.state !== 'granted') return false;
    const operation = this.sendRenewal(ttlMs, fencingToken);
    if (!(await operation.result)) return false;
    this.fencingToken = Math.max(this.fencingToken, fencingToken);
    this.extendValidity(operation.sentAt, ttlMs);
    return true;
  }

  /** Checks that Redis still has the grant. */
  verifyGrant(): void {
    if (this.isVerifying) return;
    this.isVerifying = true;
    void this.checkGrant(0, 0).then(() => (this.isVerifying = false));
  }

  /** As `verifyGrant`, but also restores the key if Redis is in its restart grace. */
  restoreGrant(): void {
    const now = performance.now();
    if (now < this.validUntil)
      void this.checkGrant(Math.ceil(this.expiresAt - now), this.fencingToken);
  }

  release(retainMs: number): Promise<boolean> {
    const { firstAcquire, state } = this;
    this.setState('closed');
    const wasNeverSent = firstAcquire?.wasSent === false && !this.hasRepeatedAcquire;
    if (state === 'closed' || wasNeverSent) return Promise.resolve(false);
    if ((this.mayHaveDuplicateInFlight || firstAcquire?.wasResent) && retainMs === 0) {
      void this.retryCancellation(getSocketTimeoutMs(this.context.settings));
    }
    if (state !== 'granted' && (retainMs === 0 || firstAcquire)) return this.sendCancellation();
    const operation = new Operation(this, Opcode.release, retainMs, isTrueReply);
    if (state === 'granted') operation.fencingToken = this.fencingToken;
    this.context.sendOperation(operation);
    return operation.result;
  }

  abandon(): void {
    this.setState('abandoned');
  }

  onTimeout({ opcode, durationMs }: Operation): void {
    const isRemoval =
      opcode === Opcode.cancelAcquire || (opcode === Opcode.release && durationMs === 0);
    if (isRemoval) void this.retryCancellation(0);
  }

  protected sendAcquire(opcode: Opcode, queueTicket: number): Promise<AcquireStatus> {
    const operation = new Operation(this, opcode, this.request.ttlMs, mapAcquireReply);
    operation.queueTicket = queueTicket;
    if (this.firstAcquire) this.hasRepeatedAcquire = true;
    else this.firstAcquire = operation;
    this.context.sendOperation(operation);
    return operation.result;
  }

  /** A conflict closes the claim, unless it has joined the queue. */
  protected onConflict(_operation: Operation, _conflict: ConflictReply): void {
    this.closeWithoutGrant();
  }

  protected markGranted(fencingToken: number, grantedAt: number, ttlMs: number): void {
    this.setState('granted');
    this.mayHaveDuplicateInFlight ||= this.firstAcquire!.wasResent;
    this.firstAcquire = undefined;
    this.fencingToken = fencingToken;
    this.extendValidity(grantedAt, ttlMs);
  }

  protected setState(state: ClaimState): void {
    if (this.state === 'granted') this.context.registry.deleteGrantedClaim(this);
    if (state === 'granted') this.context.registry.addGrantedClaim(this);
    this.state = state;
  }

  protected logFailure(description: string, error: unknown): void {
    this.context.settings.failureLog.warn(`The lock ${this.formatKeys()} ${description}`, error);
  }

  /** Applies the reply to one of its acquire operations. */
  onAcquireReply(operation: Operation, reply: OperationReply): AcquireStatus {
    this.mayHaveDuplicateInFlight ||= operation.wasResent;
    if (operation.isObsolete) return this.state === 'granted' ? 'granted' : 'held';
    if (typeof reply === 'number') {
      this.markGranted(reply, operation.sentAt, this.request.ttlMs);
      return 'granted';
    }
    if (!(reply instanceof ConflictReply)) {
      this.closeWithoutGrant();
      return 'cross-slot';
    }
    const hasExpiry = reply.remainingMs !== Infinity;
    this.retryAfterMs = hasExpiry ? reply.remainingMs : this.request.ttlMs;
    if (!hasExpiry && operation === this.firstAcquire) {
      this.context.settings.logger.warn(
        `The lock ${this.formatKeys()} is blocked by a string in Redis that has no expiry. If that is application data, use another key or a keyPrefix.`,
      );
    }
    this.onConflict(operation, reply);
    return 'held';
  }

  private closeWithoutGrant(): void {
    if (!this.mayHaveDuplicateInFlight) return this.setState('closed');
    this.release(0).catch((error: unknown) => this.logFailure('could not be rolled back', error));
  }

  private sendRenewal(ttlMs: number, fencingToken: number): Operation<boolean> {
    const operation = new Operation(this, Opcode.renew, ttlMs, (_operation, reply) => {
      if (reply !== true && this.state === 'granted') this.onGrantMissing();
      return reply === true;
    });
    operation.fencingToken = fencingToken;
    this.context.sendOperation(operation);
    return operation;
  }

  private onGrantMissing(): void {
    this.abandon();
    this.validUntil = 0;
    // Deferred, because the listener runs user code and a batch's replies are being handled.
    queueMicrotask(() => this.listener?.onValidityReduced());
  }

  /** After a failure, the next verification or connection repeats this. */
  private async checkGrant(ttlMs: number, fencingToken: number): Promise<void> {
    try {
      await this.sendRenewal(ttlMs, fencingToken).result;
    } catch (error) {
      this.logFailure('could not be verified', error);
    }
  }

  private extendValidity(sentAt: number, ttlMs: number): void {
    this.expiresAt = Math.max(this.expiresAt, sentAt + ttlMs);
    this.validUntil = Math.max(this.validUntil, computeValidUntil(sentAt, ttlMs));
  }

  private sendCancellation(): Promise<boolean> {
    const operation = new Operation(this, Opcode.cancelAcquire, this.request.ttlMs, isTrueReply);
    this.context.sendOperation(operation);
    return operation.result;
  }

  /** Removes what this claim may have left in Redis. A timeout repeats it, until that has expired. */
  private async retryCancellation(delayMs: number): Promise<void> {
    await sleep(delayMs, undefined, { ref: false });
    this.cancellationDeadline ||= Math.max(this.expiresAt, performance.now() + this.request.ttlMs);
    // Once abandoned, its owner value may belong to a claim that has replaced it.
    if (this.state === 'abandoned') return;
    if (delayMs === 0 && performance.now() > this.cancellationDeadline) return;
    await this.sendCancellation().catch((error: unknown) =>
      this.logFailure('could not be cleaned up, and will expire', error),
    );
  }

  private formatKeys(): string {
    const { keys } = this.request;
    return formatKey(keys.length > 1 ? keys : keys[0]!);
  }
}

/** Not a closure: closures for each operation cost about 7% of the throughput. */
function mapAcquireReply(operation: Operation, reply: OperationReply): AcquireStatus {
  return (operation.owner as RedisClaim).onAcquireReply(operation, reply);
}

function isTrueReply(_operation: Operation, reply: OperationReply): boolean {
  return reply === true;
}
