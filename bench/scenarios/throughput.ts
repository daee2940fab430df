import { defineBenchmark } from '../harness/benchmark.ts';
import { defineCycleBenchmark, EXCLUSIVE_LOCK, THROUGHPUT_METRIC } from './cycles.ts';
import {
  ACQUIRE,
  GET_LOCK,
  PEERS,
  PIPELINED_SET_NX,
  REDIS_SEMAPHORE,
  REDLOCKS,
  SESAMECARE,
  SET_NX,
  VERROU,
  WITH_LOCK,
} from './variants.ts';

/** A single caller runs few cycles per second, so the JIT warm-up of every variant is longer. */
const SINGLE_CALLER_DURATION_MULTIPLIER = 3;
const HELD_KEYS = Array.from({ length: 256 }, (_, i) => `held:${i}`);

export const THROUGHPUT = [
  defineCycleBenchmark({
    name: 'callers-256',
    rows: [WITH_LOCK, ACQUIRE, GET_LOCK].map((subject) => [
      `256 callers, ${subject.label}`,
      subject,
    ]),
    baseline: PIPELINED_SET_NX,
    targetRatio: 3,
  }),
  defineCycleBenchmark({
    name: 'callers-16',
    rows: '16 callers',
    callerCount: 16,
    baseline: PIPELINED_SET_NX,
    targetRatio: 1.5,
  }),
  defineCycleBenchmark({
    name: 'caller-1',
    rows: '1 caller',
    callerCount: 1,
    durationMultiplier: SINGLE_CALLER_DURATION_MULTIPLIER,
    baseline: SET_NX,
    targetRatio: 0.85,
  }),
  defineCycleBenchmark({
    name: 'caller-1-delayed',
    rows: '1 caller',
    topology: 'delayed',
    durationMultiplier: SINGLE_CALLER_DURATION_MULTIPLIER,
    callerCount: 1,
    baseline: SET_NX,
    targetRatio: 0.97,
  }),
  defineBenchmark({
    name: 'held',
    processCount: 2,
    baseline: PIPELINED_SET_NX,
    async measure({ workers: [caller, holder], durationSeconds }) {
      await holder!.run('holdLocks', HELD_KEYS);
      const perSecond = await caller.run('measureFailedAcquires', {
        keys: HELD_KEYS,
        durationSeconds,
      });
      await holder!.run('releaseLocks');
      return { perSecond };
    },
    rows: [
      {
        ...THROUGHPUT_METRIC,
        label: '256 callers, lock already held',
        subject: WITH_LOCK,
        references: PEERS,
        targetRatio: 2,
      },
    ],
  }),
  defineCycleBenchmark({
    name: 'semaphore',
    rows: 'Semaphores of 5 permits',
    specs: [{ permits: 5 }],
    references: REDIS_SEMAPHORE,
    targetRatio: 2,
  }),
  ...[2, 100].map((keysPerLock) =>
    defineCycleBenchmark({
      name: `keys-${keysPerLock}`,
      rows: `Locks on ${keysPerLock} keys`,
      keysPerLock,
      references: REDLOCKS,
      targetRatio: 2,
    }),
  ),
  defineCycleBenchmark({
    name: 'read',
    rows: [
      ['Read locks', { ...WITH_LOCK, label: 'distinct', input: { specs: [{ mode: 'read' }] } }],
      [
        'Read locks, all on one key',
        { ...WITH_LOCK, label: 'shared', input: { specs: [{ mode: 'read' }], isShared: true } },
      ],
    ],
    references: EXCLUSIVE_LOCK,
    targetRatio: 0.5,
  }),
  defineCycleBenchmark({
    name: 'quorum',
    rows: 'Quorum of three',
    topology: 'quorum',
    references: [...REDIS_SEMAPHORE, ...REDLOCKS],
    targetRatio: 2,
  }),
  defineCycleBenchmark({
    name: 'cluster',
    rows: 'Cluster of three',
    topology: 'cluster',
    // The other variants fail on Cluster: redlock-universal loads its scripts on one node only, and
    // pipelined @sesamecare-oss/redlock puts scripts for different nodes in one pipeline.
    references: [...REDIS_SEMAPHORE, ...VERROU, SESAMECARE[0]],
    targetRatio: 1,
  }),
  defineCycleBenchmark({
    name: 'replica',
    rows: 'Primary with one replica',
    topology: 'replicated',
    targetRatio: 1,
  }),
];
