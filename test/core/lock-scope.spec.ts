import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, it } from '@jest/globals';
import {
  LockError,
  LockHeldError,
  LockLostError,
  type LockService,
  MemoryLockStore,
} from '../../lib/index.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';
import { waitForWaiterCount } from '../support/locks.ts';

const fixture = new AppFixture();

describe.each(['memory', 'Redis'])('withLockScope on the %s store', (storeType) => {
  let locks: LockService;
  let other: LockService;
  const isLocked = async (key: string) => (await other.inspect(key)) !== null;
  const getLockedStates = (...keys: string[]) => Promise.all(keys.map(isLocked));

  beforeEach(async () => {
    const options = storeType === 'memory' ? { store: new MemoryLockStore() } : {};
    [locks, other] = [
      await fixture.createLockService(options),
      await fixture.createLockService(options),
    ];
  });

  it('defers the release of every form of lock until the callback has settled', async () => {
    const keys = ['callback', 'early', 'lease', 'classic'];
    const result = await locks.withLockScope(async () => {
      await locks.withLock('callback', () => {});
      await locks.withLock('early', (lease) => lease.release());
      const lease = await locks.acquire('lease');
      expect([await lease.release(), await lease.release(), lease.held]).toEqual([
        true,
        false,
        false,
      ]);
      const lock = locks.getLock('classic');
      expect([await lock.lock(30), await lock.unlock()]).toEqual([true, true]);
      return getLockedStates(...keys);
    });
    expect(result).toEqual([true, true, true, true]);
    expect(await getLockedStates(...keys)).toEqual([false, false, false, false]);
  });

  it("releases, and rejects with the callback's error", async () => {
    const failure = new Error('rolled back');
    const call = locks.withLockScope(() =>
      locks.withLock('k', () => {}).then(() => Promise.reject(failure)),
    );
    await expect(call).rejects.toBe(failure);
    expect(await isLocked('k')).toBe(false);
  });

  it('reuses a lease for sequential and concurrent calls, and serializes them', async () => {
    const tokens = new Set<number>();
    let activeCount = 0;
    const runUpdate = () =>
      locks.withLock('k', async ({ fencingToken }) => {
        tokens.add(fencingToken);
        expect(++activeCount).toBe(1);
        await sleep(2);
        activeCount--;
      });
    await locks.withLockScope(async () => {
      await Promise.all([runUpdate(), runUpdate(), runUpdate()]);
      await runUpdate();
      await using lease = await locks.acquire('k');
      tokens.add(lease.fencingToken);
    });
    expect(tokens.size).toBe(1);
  });

  it('acquires only the keys of a list that it does not retain', async () => {
    await locks.withLockScope(async () => {
      const first = await locks.withLock(['a', 'b'], (lease) => lease.fencingToken);
      expect(await locks.withLock(['b', 'c'], (lease) => lease.fencingToken)).toBeGreaterThan(
        first,
      );
      expect(await getLockedStates('a', 'b', 'c')).toEqual([true, true, true]);
    });
    expect(await getLockedStates('a', 'b', 'c')).toEqual([false, false, false]);
  });

  it('treats a key that is in use, not merely retained, as held', async () => {
    await locks.withLockScope(async () => {
      await using _lease = await locks.acquire('k');
      expect(await locks.tryAcquire('k')).toBeNull();
      await expect(locks.withLock('k', () => {})).rejects.toBeInstanceOf(LockHeldError);
      await expect(locks.withLock('j', () => locks.withLock('j', () => {}))).rejects.toThrow(
        'reentrant',
      );
      expect(
        await locks.withLock('j', () => locks.withLock('j', () => 'ran', { reentrant: true })),
      ).toBe('ran');
    });
  });

  it('ends a deadlock between two calls of one scope after one ttl', async () => {
    const options = { ttl: '500ms' };
    const lockBoth = (a: string, b: string) =>
      locks.withLock(a, () => sleep(20).then(() => locks.withLock(b, () => {}, options)), options);
    const call = locks.withLockScope(() => Promise.all([lockBoth('a', 'b'), lockBoth('b', 'a')]));
    await expect(call).rejects.toBeInstanceOf(LockHeldError);
  });

  it('rejects a call that waits for a sibling when its signal aborts', async () => {
    const [barrier, controller] = [new Barrier(), new AbortController()];
    await locks.withLockScope(async () => {
      const first = locks.withLock('k', () => barrier.wait());
      const aborted = locks.withLock('k', () => 'ran', { signal: controller.signal });
      const last = locks.withLock('k', () => 'ran');
      controller.abort('cancelled');
      await expect(aborted).rejects.toBe('cancelled');
      barrier.open();
      expect(await Promise.all([first, last])).toEqual([undefined, 'ran']);
    });
  });

  it('rejects a write lock on a key that it retains for reading', async () => {
    const call = locks.withLockScope(async () => {
      await locks.withLock('k', () => {}, { mode: 'read' });
      await locks.withLock('k', () => {}, { wait: Infinity });
    });
    await expect(call).rejects.toBeInstanceOf(LockError);
    expect(await isLocked('k')).toBe(false);
  });

  it('makes a call with reentrant: false wait until the scope has ended', async () => {
    const { contender } = await locks.withLockScope(async () => {
      await locks.withLock('k', () => {});
      const call = locks.withLock('k', () => 'ran', { reentrant: false, wait: '10s' });
      await waitForWaiterCount(other, 'k', 1);
      await locks.withLock('k', () => {});
      return { contender: call };
    });
    expect(await contender).toBe('ran');
    expect(await isLocked('k')).toBe(false);
  });

  it('joins a nested scope to the outer one', async () => {
    await locks.withLockScope(async () => {
      await locks.withLockScope(() => locks.withLock('k', () => {}));
      expect(await isLocked('k')).toBe(true);
    });
    expect(await isLocked('k')).toBe(false);
  });

  it('keeps the locks of a nested scope that outlives the outer one', async () => {
    const barrier = new Barrier();
    const { inner } = await locks.withLockScope(async () => {
      await locks.withLock('outer', () => {});
      const call = locks.withLockScope(() =>
        locks.withLock('inner', () => {}).then(() => barrier.wait()),
      );
      await barrier.reached;
      return { inner: call };
    });
    expect(await getLockedStates('outer', 'inner')).toEqual([false, true]);
    barrier.open();
    await inner;
    expect(await isLocked('inner')).toBe(false);
  });

  it('leaves a lease that is still in use, or has deferRelease: false, to its caller', async () => {
    const lease = await locks.withLockScope(async () => {
      await locks.withLock('brief', () => {}, { deferRelease: false });
      expect(await isLocked('brief')).toBe(false);
      return locks.acquire('k');
    });
    expect([lease.held, await lease.release(), await isLocked('k')]).toEqual([true, true, false]);
  });

  it("rejects with LockLostError and the callback's value if a retained lease was lost", async () => {
    const call = locks.withLockScope(async () => {
      await locks.withLock('k', () => 'inner');
      await other.forceRelease('k');
      return 'committed';
    });
    await expect(call).rejects.toBeInstanceOf(LockLostError);
    await expect(call).rejects.toMatchObject({ key: 'k', result: 'committed' });
  });

  it('renews a retained lease', async () => {
    await locks.withLockScope(async () => {
      await locks.withLock('k', () => {}, { ttl: '600ms' });
      await sleep(900);
      expect(await other.tryAcquire('k')).toBeNull();
    });
  });
});
