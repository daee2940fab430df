import { describe, expect, it } from '@jest/globals';
import { checkHistory, checkTokenOrder } from '../../chaos/checker/check.ts';
import { MAX_OVERRUN_MS } from '../../chaos/checker/call-outcomes.ts';
import { findLeakedKeys } from '../../chaos/checker/leaked-keys.ts';
import type { Call, FaultRecord, ProcessLifetime } from '../../chaos/history.ts';
import { REVOCABLE_KEYS } from '../../chaos/worker/workload.ts';
import { RedisServer } from '../../harness/redis/server.ts';

const PENDING_CALL: Call = {
  worker: 'a',
  id: 0,
  method: 'withLock',
  keys: ['k'],
  mode: 'write',
  permits: 1,
  plannedMs: 100,
  ttlMs: 1000,
  waitMs: 0,
  calledAt: 0,
};

/** Creates a call that starts at 0 and holds its lock from `from` to `to`. Its token is `from`. */
function createHold(from: number, to: number, fields: Partial<Call> = {}): Call {
  return {
    ...PENDING_CALL,
    grantedAt: from,
    heldUntil: to,
    token: from,
    endedAt: to,
    outcome: 'done',
    ...fields,
  };
}

function getViolatedRules(
  calls: Call[],
  lifetime: Partial<ProcessLifetime> = {},
  faults: FaultRecord[] = [],
): string[] {
  const lifetimes = { a: { endedAt: 1000, suspensions: [], stalls: [], ...lifetime } };
  return [
    ...new Set(checkHistory({ calls, lifetimes, faults, isQuorum: false }).map(({ rule }) => rule)),
  ];
}

function createFault(
  category: FaultRecord['category'],
  from: number,
  to: number,
  targetWorker = 'a',
): FaultRecord {
  return { fault: 'test', category, targetWorker, from, to, recoveredAt: to };
}

const READ_MODE = { mode: 'read' } as const;
const TWO_PERMITS = { permits: 2 };

describe('checkHistory', () => {
  it.each<[string, Call[]]>([
    [
      'sequential holders, recorded in any order',
      [createHold(20, 30), createHold(1, 10), createHold(10, 20)],
    ],
    ['holders of different keys', [createHold(1, 10), createHold(5, 15, { keys: ['other'] })]],
    [
      'concurrent readers with out-of-order tokens',
      [createHold(1, 10, { ...READ_MODE, token: 6 }), createHold(5, 15, READ_MODE)],
    ],
    [
      'a semaphore with every permit in use',
      [
        createHold(1, 10, TWO_PERMITS),
        createHold(2, 20, TWO_PERMITS),
        createHold(11, 30, TWO_PERMITS),
      ],
    ],
    [
      'a callback that continues after detecting a lost lease',
      [createHold(1, 5, { lostAt: 6, endedAt: 20, outcome: 'lost' }), createHold(7, 15)],
    ],
    [
      'a grant observed late by a suspended worker',
      [
        createHold(5, 9),
        createHold(7, 7, { token: 1, heldUntil: undefined, lostAt: 7, outcome: 'lost' }),
      ],
    ],
    ['a call interrupted by SIGKILL', [PENDING_CALL]],
  ])('accepts %s', (_, calls) => {
    expect(getViolatedRules(calls)).toEqual([]);
  });

  it.each<[string, Call[]]>([
    ['two writers', [createHold(1, 10), createHold(9, 15)]],
    ['a zero-length hold inside a long hold', [createHold(1, 100), createHold(50, 50)]],
    [
      'a writer concurrent with a reader',
      [createHold(1, 100, READ_MODE), createHold(2, 3, READ_MODE), createHold(9, 15)],
    ],
    [
      'a reader concurrent with a semaphore holder',
      [createHold(1, 10, TWO_PERMITS), createHold(9, 15, READ_MODE)],
    ],
    [
      'more holders than permits',
      [
        createHold(1, 10, TWO_PERMITS),
        createHold(2, 10, TWO_PERMITS),
        createHold(3, 10, TWO_PERMITS),
      ],
    ],
    [
      'multi-key locks that share a key',
      [createHold(1, 10, { keys: ['x', 'k'] }), createHold(9, 15, { keys: ['y', 'k'] })],
    ],
    [
      'a holder that was later killed',
      [createHold(1, 10, { endedAt: undefined, outcome: undefined }), createHold(9, 15)],
    ],
  ])('reports an overlap for %s', (_, calls) => {
    expect(getViolatedRules(calls)).toContain('overlap');
  });

  it.each<[string, Call[]]>([
    ['repeats', [createHold(1, 2), createHold(3, 4, { token: 1 })]],
    ['decreases between two waiters', [createHold(5, 6), createHold(7, 8, { token: 4 })]],
    [
      'decreases from a reader to a writer',
      [createHold(5, 6, READ_MODE), createHold(7, 8, { token: 4 })],
    ],
    [
      'decreases between sequential readers',
      [createHold(5, 6, READ_MODE), createHold(8, 9, { ...READ_MODE, calledAt: 7, token: 4 })],
    ],
    [
      'decreases on one key of a multi-key lock',
      [createHold(5, 6), createHold(7, 8, { keys: ['x', 'k'], token: 4 })],
    ],
  ])('reports a token that %s', (_, calls) => {
    expect(getViolatedRules(calls)).toEqual(['token order']);
  });

  it.each<[string, Call]>([
    ['a withLock that resolves', createHold(1, 5, { lostAt: 6 })],
    ['a lease that is valid again', createHold(1, 9, { lostAt: 6, outcome: 'lost' })],
  ])('reports %s after a loss', (_, call) => {
    expect(getViolatedRules([call])).toEqual(['success after loss']);
  });

  it('reports a call that exceeds MAX_OVERRUN_MS, excluding time suspended', () => {
    const endedAt = MAX_OVERRUN_MS + 500;
    expect(getViolatedRules([PENDING_CALL], { endedAt, suspensions: [] })).toEqual(['never ended']);
    expect(getViolatedRules([{ ...PENDING_CALL, endedAt, outcome: 'unavailable' }])).toEqual([
      'never ended',
    ]);
    expect(
      getViolatedRules([PENDING_CALL], { endedAt, suspensions: [{ from: -900, to: -1 }] }),
    ).toEqual(['never ended']);
    expect(
      getViolatedRules([PENDING_CALL], { endedAt, suspensions: [{ from: 10, to: 900 }] }),
    ).toEqual([]);
  });

  it('reports an undocumented error', () => {
    expect(getViolatedRules([{ ...PENDING_CALL, endedAt: 1, outcome: 'error' }])).toEqual([
      'unexpected error',
    ]);
  });

  it('reports a successful call despite a conflicting grant, unless the release timed out', () => {
    const keys = REVOCABLE_KEYS.slice(0, 1);
    const checkHolder = (fields: Partial<Call>) =>
      getViolatedRules([
        createHold(1, 10, { keys, callbackEndedAt: 10, ...fields }),
        createHold(5, 6, { keys }),
      ]);
    expect(checkHolder({})).toEqual(['success after another was granted']);
    expect(checkHolder({ outcome: 'lost' })).toEqual([]);
    expect(checkHolder({ endedAt: 2010 })).toEqual([]);
  });

  it('reports a loss that is detected after more than 1 s, excluding time under a fault', () => {
    const keys = REVOCABLE_KEYS.slice(0, 1);
    const calls = [createHold(1, 1200, { keys, outcome: 'lost' }), createHold(5, 6, { keys })];
    expect(getViolatedRules(calls)).toEqual(['loss not noticed']);
    expect(getViolatedRules(calls, {}, [createFault('server', 100, 500)])).toEqual([]);
  });

  it('reports outcome "held" at a deadline after the only holder has released', () => {
    const holder = createHold(1, 100, { callbackEndedAt: 99 });
    const waiter: Call = {
      ...PENDING_CALL,
      calledAt: 50,
      waitMs: 200,
      endedAt: 260,
      outcome: 'held',
    };
    expect(getViolatedRules([holder, waiter])).toEqual(['held with no holder']);
    expect(getViolatedRules([holder, waiter], {}, [createFault('data-loss', 60, 70)])).toEqual([
      'held with no holder',
    ]);
    expect(getViolatedRules([holder, { ...waiter, waitMs: 40 }])).toEqual([]);
    expect(getViolatedRules([{ ...holder, outcome: 'unavailable' }, waiter])).toEqual([]);
    expect(getViolatedRules([holder, waiter], {}, [createFault('data-loss', 110, 120)])).toEqual(
      [],
    );
  });

  it('reports a lease that is lost with a healthy majority', () => {
    const calls = [createHold(1, 2999, { ttlMs: 2000, lostAt: 3000, outcome: 'lost' })];
    for (const faults of [
      [],
      [createFault('tolerated', 0, 3000)],
      [createFault('worker', 0, 3000, 'b')],
    ]) {
      expect(getViolatedRules(calls, {}, faults)).toEqual(['lost with a healthy majority']);
    }
    expect(getViolatedRules(calls, {}, [createFault('worker', 2000, 3000)])).toEqual([]);
    expect(getViolatedRules(calls, { stalls: [{ from: 2000, to: 3000 }] })).toEqual([]);
  });

  it('reports a leaked key, and ignores a key that expires before the timeout', async () => {
    await using server = await RedisServer.start();
    await server.client.set('chaos:leaked', 'owner');
    await server.client.set('chaos:expiring', 'owner', 'PX', 50);

    const violations = await findLeakedKeys({ listPrimaries: async () => [server] }, 300);

    expect(violations.map(({ message }) => message)).toEqual(['"chaos:leaked" has PTTL -1']);
  });
});

describe('checkTokenOrder', () => {
  it('accepts an overlap whose tokens are in order', () => {
    expect(checkTokenOrder([createHold(1, 20), createHold(6, 9, { calledAt: 5 })])).toEqual([]);
  });

  it.each([
    ['a lower token for a later call', createHold(6, 9, { calledAt: 5, token: 0 })],
    ['the same token for two concurrent calls', createHold(6, 9, { token: 1 })],
  ])('reports %s', (_, later) => {
    const earlier = createHold(1, 20);
    expect(checkTokenOrder([earlier, later])).toMatchObject([{ calls: [earlier, later] }]);
  });
});
