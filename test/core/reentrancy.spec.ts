import { setTimeout as sleep, setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { concatMap, Subject } from 'rxjs';
import {
  type Lease,
  LockError,
  LockHeldError,
  LockLostError,
  type LockOptions,
} from '../../lib/index.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import { TestProcess } from '../support/process.ts';

const fixture = new AppFixture();
const REENTRANT = { reentrant: true };

describe('without reentrant, when the async context holds the key', () => {
  it.each<LockOptions>([{}, { wait: Infinity }, { mode: 'read' }])(
    'rejects a call with %p immediately, and names both values of reentrant',
    async (options) => {
      const locks = await fixture.createLockService();
      const call = locks.withLock('k', () => locks.withLock(['j', 'k'], () => 'ran', options));
      await expect(call).rejects.toMatchObject({
        name: 'LockError',
        message: expect.stringMatching(/reentrant: true.*reentrant: false/),
      });
    },
  );

  it('names reentrant when a finite wait times out', async () => {
    const locks = await fixture.createLockService();
    const call = locks.withLock('k', () => locks.withLock('k', () => 'ran', { wait: '50ms' }));
    await expect(call).rejects.toBeInstanceOf(LockHeldError);
    await expect(call).rejects.toThrow('reentrant: true');
  });

  it('runs a call that is not awaited after the holder, under its own lease', async () => {
    const locks = await fixture.createLockService();
    const { nested, outerToken } = await locks.withLock('k', async ({ fencingToken }) => {
      const call = locks.withLock('k', (lease) => lease.fencingToken, { wait: '10s' });
      await waitForWaiterCount(locks, 'k', 1);
      return { nested: call, outerToken: fencingToken };
    });
    expect(await nested).toBeGreaterThan(outerToken);
  });

  it('excludes an unrelated caller that inherits the context of the holder from a task queue', async () => {
    const locks = await fixture.createLockService();
    const tasks = new Subject<() => Promise<unknown>>();
    tasks.pipe(concatMap((task) => task())).subscribe();
    const enqueueTask = <T>(task: () => Promise<T>) =>
      new Promise<T>((resolve, reject) => tasks.next(() => task().then(resolve, reject)));
    const [holderTask, holderWork] = [new Barrier(), new Barrier()];
    const holder = locks.withLock('k', async () => {
      await enqueueTask(() => holderTask.wait());
      await holderWork.wait();
    });
    await holderTask.reached;
    const unrelated = enqueueTask(() => locks.withLock('k', () => 'ran'));
    holderTask.open();
    await expect(unrelated).rejects.toBeInstanceOf(LockError);
    holderWork.open();
    await holder;
  });
});

describe('with reentrant: true', () => {
  it('enters a nested call without a Redis request', async () => {
    const proxy = await fixture.startProxy();
    const locks = await fixture.createLockService({ redis: proxy.url });
    await locks.withLock('k', async (outer) => {
      proxy.pauseTraffic();
      expect(await locks.withLock('k', (inner) => inner, REENTRANT)).toBe(outer);
      proxy.flushTraffic();
    });
  });

  it('runs parallel nested calls one at a time, three levels deep', async () => {
    const locks = await fixture.createLockService();
    let [activeCount, maxActiveCount, runCount] = [0, 0, 0];
    const runNested = (depth: number): Promise<unknown> =>
      locks.withLock(
        'k',
        async () => {
          if (depth > 0) return Promise.all([runNested(depth - 1), runNested(depth - 1)]);
          maxActiveCount = Math.max(maxActiveCount, ++activeCount);
          await yieldToEventLoop();
          activeCount--;
          return runCount++;
        },
        REENTRANT,
      );
    await runNested(3);
    expect([maxActiveCount, runCount, await fixture.isLocked('k')]).toEqual([1, 8, false]);
  });

  it('does not deadlock when nested calls re-enter two keys in opposite orders', async () => {
    const locks = await fixture.createLockService();
    const lockBoth = <T>(a: string, b: string, work: () => T) =>
      locks.withLock(
        a,
        () => yieldToEventLoop().then(() => locks.withLock(b, work, REENTRANT)),
        REENTRANT,
      );
    const call = lockBoth('a', 'b', () =>
      Promise.all([lockBoth('a', 'b', () => 1), lockBoth('b', 'a', () => 2)]),
    );
    expect(await call).toEqual([1, 2]);
  });

  it('keeps the lock until a nested call that was not awaited ends', async () => {
    const locks = await fixture.createLockService();
    const barrier = new Barrier();
    const { nested } = await locks.withLock('k', () => ({
      nested: locks.withLock('k', () => barrier.wait(), REENTRANT),
    }));
    expect(await fixture.isLocked('k')).toBe(true);
    barrier.open();
    await nested;
    expect(await fixture.isLocked('k')).toBe(false);
  });

  it('starts a sibling only after the descendants of the previous one have ended', async () => {
    const locks = await fixture.createLockService();
    const order: string[] = [];
    await locks.withLock('k', async () => {
      const startDescendant = () =>
        void locks.withLock('k', () => sleep(30).then(() => order.push('descendant')), REENTRANT);
      await locks.withLock('k', startDescendant, REENTRANT);
      await locks.withLock('k', () => order.push('sibling'), REENTRANT);
    });
    expect(order).toEqual(['descendant', 'sibling']);
  });

  it('releases after a chain of 20,000 calls that are not awaited', async () => {
    const locks = await fixture.createLockService();
    const lastCall = Promise.withResolvers<unknown>();
    const runChain = (remainingCount: number): Promise<void> =>
      locks.withLock(
        'k',
        () => {
          if (remainingCount === 0) return;
          const next = runChain(remainingCount - 1);
          if (remainingCount === 1) lastCall.resolve(next);
        },
        REENTRANT,
      );
    await runChain(20_000);
    await lastCall.promise;
    expect(await fixture.isLocked('k')).toBe(false);
  });

  it('rejects a call that waits for a sibling when its signal aborts', async () => {
    const locks = await fixture.createLockService();
    const [barrier, controller] = [new Barrier(), new AbortController()];
    await locks.withLock('k', async () => {
      const first = locks.withLock('k', () => barrier.wait(), REENTRANT);
      const aborted = locks.withLock('k', () => 'ran', { ...REENTRANT, signal: controller.signal });
      const last = locks.withLock('k', () => 'ran', REENTRANT);
      controller.abort('cancelled');
      await expect(aborted).rejects.toBe('cancelled');
      barrier.open();
      expect(await Promise.all([first, last])).toEqual([undefined, 'ran']);
    });
    expect(await fixture.isLocked('k')).toBe(false);
  });

  it('makes a new acquisition in a timer that fires after the call has ended', async () => {
    const locks = await fixture.createLockService();
    const barrier = new Barrier();
    const lockAgain = () => locks.currentLease ?? locks.withLock('k', () => {}, REENTRANT);
    const { later } = await locks.withLock('k', () => ({
      later: new Promise((resolve) =>
        setTimeout(() => resolve(barrier.wait().then<unknown>(lockAgain))),
      ),
    }));
    await fixture.holdKey('k');
    barrier.open();
    await expect(later).rejects.toBeInstanceOf(LockHeldError);
  });

  it('does not enter a lease that its holder has released', async () => {
    const locks = await fixture.createLockService();
    await locks.withLock('k', async (lease) => {
      await lease.release();
      await fixture.holdKey('k');
      await expect(locks.withLock('k', () => 'ran', REENTRANT)).rejects.toBeInstanceOf(
        LockHeldError,
      );
    });
  });

  it.each([
    [{ mode: 'read' as const }, /write lock on "k" inside a read lock/],
    [{ permits: 3 }, /write lock on "k" inside a semaphore of 3/],
  ])('rejects a write lock inside %p immediately', async (options, message) => {
    const locks = await fixture.createLockService();
    const call = locks.withLock(
      'k',
      () => locks.withLock('k', () => {}, { ...REENTRANT, wait: Infinity }),
      options,
    );
    await expect(call).rejects.toThrow(message);
    const lockShared = () => locks.withLock('k', () => 'ran', { ...REENTRANT, ...options });
    expect(await locks.withLock('k', lockShared)).toBe('ran');
  });

  it('acquires only the keys of a list that are not yet held, and aborts if a held key is lost', async () => {
    const locks = await fixture.createLockService();
    const call = locks.withLock('a', async (outer) => {
      const nested = locks.withLock(
        ['a', 'b'],
        async (inner) => {
          expect([locks.currentLease, await fixture.isLocked('b')]).toEqual([inner, true]);
          await fixture.deleteKey('a');
          await outer.extend().catch(() => {});
          return inner.signal.aborted;
        },
        REENTRANT,
      );
      await expect(nested).rejects.toMatchObject({ name: 'LockLostError', result: true });
      expect([locks.currentLease, await fixture.isLocked('b')]).toEqual([outer, false]);
    });
    await expect(call).rejects.toBeInstanceOf(LockLostError);
  });

  it.each([
    ['catches', 'outer'],
    ['propagates', undefined],
  ])(
    'gives each call its own LockLostError when the outer call %s the inner one',
    async (handling, result) => {
      const locks = await fixture.createLockService();
      const loseLease = async (lease: Lease) => {
        await fixture.deleteKey('k');
        await lease.extend().catch(() => {});
        return 'inner';
      };
      let innerError: unknown;
      const call = locks.withLock('k', async () => {
        innerError = await locks
          .withLock('k', loseLease, REENTRANT)
          .catch((error: unknown) => error);
        if (handling === 'propagates') throw innerError;
        return 'outer';
      });
      await expect(call).rejects.toBeInstanceOf(LockLostError);
      await expect(call).rejects.toMatchObject({ result });
      expect(innerError).toMatchObject({ name: 'LockLostError', result: 'inner' });
    },
  );
});

it('does not enter with reentrant: false, or from another app', async () => {
  const [locks, other] = [await fixture.createLockService(), await fixture.createLockService()];
  await locks.withLock('k', async () => {
    await expect(locks.withLock('k', () => {}, { reentrant: false })).rejects.toBeInstanceOf(
      LockHeldError,
    );
    await expect(other.withLock('k', () => {}, REENTRANT)).rejects.toBeInstanceOf(LockHeldError);
  });
});

it.each(['timer', 'overlapping', 'reentrant'])(
  'retains no finished call when each starts the next: %s',
  async (chainType) => {
    await using child = new TestProcess<{ bytesPerCall: number }>(
      new URL('../stores/apps/call-chain.ts', import.meta.url),
      { args: [fixture.redis.url, chainType], execArgv: ['--expose-gc'] },
    );
    expect((await child.receive()).bytesPerCall).toBeLessThan(50);
  },
);
