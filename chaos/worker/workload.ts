import type { Call } from '../history.ts';
import type { Random } from '../random.ts';

export interface Job extends Pick<
  Call,
  'method' | 'keys' | 'mode' | 'permits' | 'ttlMs' | 'waitMs'
> {
  holdMs: number;
  abortAfterMs?: number;
  /**
   * `reentrant` runs the callback inside a nested call. `detached` has the callback start another
   * call on its keys, which it does not await and which waits for `DETACHED_WAIT_MS`.
   */
  nesting?: 'reentrant' | 'detached';
  /** Whether its callback may be chosen to block the event loop. */
  canBlock?: boolean;
}

/** Callers that each repeat one kind of job, `burstSize` jobs concurrently. */
export interface WorkloadGroup {
  callerCount: number;
  burstSize?: number;
  maxPauseMs: number;
  /** True for read locks and semaphores, which a quorum does not support. */
  usesSharedLocks?: boolean;
  generateJobFields(random: Random): Partial<Job> & Pick<Job, 'keys'>;
}

/** Longer than `restartGrace`, so that only lock restoration can protect these leases. */
export const LONG_TTL_MS = 7000;

export const DETACHED_WAIT_MS = 1500;

const createKeys = (kind: string, count: number) =>
  Array.from({ length: count }, (_, i) => `chaos:${kind}:${i}`);

const HOT_KEYS = createKeys('hot', 2);
const LOW_CONTENTION_KEYS = createKeys('many', 300);
const ACCOUNT_KEYS = createKeys('account', 6);
const DOCUMENT_KEYS = createKeys('document', 2);
const POOL_KEYS = createKeys('pool', 1);
export const LONG_HOLD_KEYS = createKeys('long', 10);
const LONG_DOCUMENT_KEYS = createKeys('long-document', 1);
const LONG_POOL_KEYS = createKeys('long-pool', 1);

const HANDOFF_KEYS = createKeys('handoff', 2);
/** The only keys that a fault deletes. */
export const REVOCABLE_KEYS = createKeys('revocable', 3);

export function isRevocableKey(key: string): boolean {
  return REVOCABLE_KEYS.includes(key);
}

const createUniqueKey = (random: Random) => `chaos:unique:${random.nextInt(0, 2 ** 31)}`;

/** The keys that nearly always have holders and waiters. */
export const CONTENDED_KEYS = [
  HOT_KEYS,
  ACCOUNT_KEYS,
  DOCUMENT_KEYS,
  POOL_KEYS,
  LONG_HOLD_KEYS,
  LONG_DOCUMENT_KEYS,
  LONG_POOL_KEYS,
].flat();

const generateLongHold = (random: Random) => ({
  ttlMs: LONG_TTL_MS,
  waitMs: 500,
  holdMs: random.nextInt(3000, 9000),
});

export const WORKLOAD_GROUPS: WorkloadGroup[] = [
  {
    callerCount: 3,
    maxPauseMs: 60,
    generateJobFields: (random) => ({ keys: [random.pickItem(HOT_KEYS)] }),
  },
  {
    callerCount: 2,
    burstSize: 20,
    maxPauseMs: 60,
    generateJobFields: (random) => ({
      keys: [random.pickItem(LOW_CONTENTION_KEYS)],
      waitMs: 0,
      holdMs: 0,
      nesting: undefined,
    }),
  },
  {
    callerCount: 2,
    maxPauseMs: 100,
    generateJobFields: (random) => ({
      keys: random.sampleItems(ACCOUNT_KEYS, random.nextInt(1, 3)),
    }),
  },
  {
    callerCount: 3,
    maxPauseMs: 80,
    usesSharedLocks: true,
    generateJobFields: (random) => ({
      keys: random.sampleItems(DOCUMENT_KEYS, random.nextInt(1, 2)),
      mode: random.nextBoolean(70) ? 'read' : 'write',
      holdMs: random.nextInt(0, 30),
    }),
  },
  {
    callerCount: 2,
    maxPauseMs: 40,
    usesSharedLocks: true,
    generateJobFields: (random) => ({ keys: POOL_KEYS, permits: 2, holdMs: random.nextInt(0, 40) }),
  },

  // Long holds are active when a fault is injected. The later groups contend for the same keys.
  {
    callerCount: 2,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: random.sampleItems(LONG_HOLD_KEYS, random.nextInt(1, 2)),
      ...generateLongHold(random),
    }),
  },
  // A short lease depends on renewal, and overlaps if it is renewed on a replaced primary.
  {
    callerCount: 1,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: [random.pickItem(LONG_HOLD_KEYS)],
      ...generateLongHold(random),
      ttlMs: 1500,
    }),
  },
  {
    callerCount: 1,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: [random.pickItem(LONG_HOLD_KEYS)],
      ...generateLongHold(random),
      method: 'getLock',
    }),
  },
  {
    callerCount: 1,
    maxPauseMs: 3000,
    usesSharedLocks: true,
    generateJobFields: (random) => ({
      keys: LONG_DOCUMENT_KEYS,
      mode: 'read',
      ...generateLongHold(random),
    }),
  },
  {
    callerCount: 1,
    maxPauseMs: 20,
    usesSharedLocks: true,
    generateJobFields: (random) => ({
      keys: LONG_POOL_KEYS,
      permits: 2,
      ...generateLongHold(random),
    }),
  },
  {
    callerCount: 2,
    burstSize: 4,
    maxPauseMs: 100,
    generateJobFields: (random) => ({
      keys: [random.pickItem(LONG_HOLD_KEYS)],
      waitMs: random.pickItem([0, 0, 200]),
    }),
  },
  {
    callerCount: 1,
    maxPauseMs: 200,
    usesSharedLocks: true,
    generateJobFields: (random) => ({
      keys: LONG_DOCUMENT_KEYS,
      waitMs: random.pickItem([0, 200]),
    }),
  },

  // Nearly every grant is a handoff, of a lease that outlasts a blocked event loop or a stall.
  {
    callerCount: 2,
    maxPauseMs: 10,
    generateJobFields: (random) => ({
      keys: [random.pickItem(HANDOFF_KEYS)],
      ttlMs: LONG_TTL_MS,
      waitMs: 5000,
      holdMs: random.nextInt(5, 60),
      canBlock: true,
    }),
  },
  {
    callerCount: 2,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: [random.pickItem(REVOCABLE_KEYS)],
      ttlMs: LONG_TTL_MS,
      waitMs: 0,
      holdMs: random.nextBoolean(10) ? 2500 : random.nextInt(100, 400),
    }),
  },
  // No other caller reads these keys, so contention cannot protect them from LRU eviction.
  {
    callerCount: 1,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: [createUniqueKey(random)],
      ...generateLongHold(random),
    }),
  },
  // One holder, and one waiter whose deadline is after the release: its outcome must not be `held`.
  {
    callerCount: 2,
    maxPauseMs: 20,
    generateJobFields: (random) => ({
      keys: [createUniqueKey(random)],
      ttlMs: LONG_TTL_MS,
      waitMs: 0,
      holdMs: random.nextInt(300, 1000),
      nesting: 'detached',
    }),
  },
];

export function generateJob(group: WorkloadGroup, random: Random): Job {
  return {
    method: random.nextBoolean(70) ? 'withLock' : 'acquire',
    mode: 'write',
    permits: 1,
    ttlMs: random.pickItem([300, 1000, 2000]),
    waitMs: random.pickItem([0, 20, 1000, 5000]),
    holdMs: random.nextBoolean(1) ? random.nextInt(100, 600) : random.nextInt(0, 5),
    abortAfterMs: random.nextBoolean(5) ? random.nextInt(0, 20) : undefined,
    nesting: random.nextBoolean(5)
      ? random.pickItem(['reentrant', 'detached'] as const)
      : undefined,
    ...group.generateJobFields(random),
  };
}
