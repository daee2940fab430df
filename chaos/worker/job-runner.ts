import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { blockEventLoop } from '../../test/support/locks.ts';
import { type Call, getMonotonicMs } from '../history.ts';
import type { Random } from '../random.ts';
import type { ObservedLease, LockAdapter } from './lock-adapter.ts';
import { DETACHED_WAIT_MS, type Job, type WorkloadGroup } from './workload.ts';

const SAMPLE_INTERVAL_MS = 20;
/** Longer than a reservation and than the socket timeout. */
const BLOCK_MS = 1300;

type Recorder = (id: number, fields: Partial<Call>) => void;

/** Runs jobs through a `LockAdapter`, and records each observed lease state with a timestamp. */
export class JobRunner extends EventEmitter<{ grant: []; blocked: [] }> {
  grantCount = 0;

  readonly #adapter: LockAdapter;
  readonly #record: Recorder;
  readonly #loops: Promise<void>[] = [];
  readonly #detachedCalls = new Set<Promise<void>>();
  #shouldBlock = false;
  #nextCallId = 0;
  #isDraining = false;

  constructor(adapter: LockAdapter, record: Recorder) {
    super();
    this.#adapter = adapter;
    this.#record = record;
  }

  startCaller(
    { burstSize = 1, maxPauseMs }: WorkloadGroup,
    random: Random,
    getNextJob: () => Job,
  ): void {
    const runLoop = async () => {
      while (!this.#isDraining) {
        await Promise.all(Array.from({ length: burstSize }, () => this.#runJob(getNextJob())));
        await sleep(random.nextInt(0, maxPauseMs));
      }
    };
    this.#loops.push(runLoop());
  }

  async drain(): Promise<void> {
    this.#isDraining = true;
    await Promise.all(this.#loops);
    await Promise.all(this.#detachedCalls);
  }

  async blockNextHandoff(): Promise<void> {
    this.#shouldBlock = true;
    await once(this, 'blocked');
  }

  #startDetachedCall(job: Job): void {
    const call = this.#runJob({
      ...job,
      method: 'withLock',
      waitMs: DETACHED_WAIT_MS,
      holdMs: Math.min(job.holdMs, 5),
      nesting: undefined,
    });
    this.#detachedCalls.add(call);
    void call.then(() => this.#detachedCalls.delete(call));
  }

  async #runJob(job: Job): Promise<void> {
    const id = this.#nextCallId++;
    const { method, keys, mode, permits, ttlMs, waitMs, holdMs } = job;
    this.#record(id, {
      method,
      keys,
      mode,
      permits,
      ttlMs,
      waitMs,
      plannedMs: waitMs + holdMs,
      calledAt: getMonotonicMs(),
    });
    try {
      const outcome = await this.#adapter.runJob(job, (lease) => this.#holdLock(id, job, lease));
      this.#record(id, { outcome, endedAt: getMonotonicMs() });
    } catch (error) {
      this.#record(id, { outcome: 'error', error: inspect(error), endedAt: getMonotonicMs() });
    }
  }

  async #holdLock(id: number, job: Job, lease: ObservedLease): Promise<void> {
    const { holdMs } = job;
    let isLost = false;
    // The clock is read before `lease.held`, so a suspension in between cannot extend `heldUntil`.
    const observeLease = (observedAt = getMonotonicMs()): Partial<Call> => {
      if (lease.held) return { heldUntil: observedAt };
      if (isLost) return {};
      isLost = true;
      return { lostAt: observedAt };
    };
    const grantedAt = getMonotonicMs();
    this.#record(id, { grantedAt, token: lease.fencingToken, ...observeLease(grantedAt) });
    this.grantCount++;
    this.emit('grant');
    if (job.nesting === 'detached') this.#startDetachedCall(job);
    if (job.canBlock && this.#shouldBlock) {
      this.#shouldBlock = false;
      blockEventLoop(BLOCK_MS);
      this.#record(id, observeLease());
      await sleep(SAMPLE_INTERVAL_MS);
      this.#record(id, observeLease());
      this.emit('blocked');
    }

    // The callback deliberately ignores a lost lease, to test which outcome the call reports.
    for (
      let remainingMs = holdMs;
      remainingMs > 0 && !this.#isDraining;
      remainingMs = grantedAt + holdMs - getMonotonicMs()
    ) {
      await sleep(Math.min(remainingMs, SAMPLE_INTERVAL_MS));
      this.#record(id, observeLease());
    }
    this.#record(id, { callbackEndedAt: getMonotonicMs() });
  }
}
