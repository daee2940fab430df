import { describe, expect, it } from '@jest/globals';
import { Injectable, Scope, SetMetadata, type Type } from '@nestjs/common';
import { Interval } from '@nestjs/schedule';
import {
  DistributedLock,
  type DistributedLockOptions,
  LockHeldError,
  LockLostError,
  LockService,
  LockUnavailableError,
} from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@Injectable()
class Accounts {
  readonly prefix: string = 'account';

  @DistributedLock({
    key(id) {
      return `${this.prefix}:${id}`;
    },
  })
  async update(_id: number, callback: () => unknown = () => 'updated'): Promise<unknown> {
    return callback();
  }

  @DistributedLock({ key: 'a', onHeld: 'throw' })
  async runOrThrow(): Promise<void> {}

  @DistributedLock({
    key: 'a',
    async onHeld(id) {
      return `cached ${this.prefix} ${id}`;
    },
  })
  async getWithFallback(id: number): Promise<string> {
    return `fresh ${id}`;
  }

  @DistributedLock({ key: 'a', wait: '20s' })
  async runWithWait(): Promise<string> {
    return 'ran';
  }

  @DistributedLock({ key: 'account:7', reentrant: true })
  async reenter(callback: () => unknown): Promise<unknown> {
    return callback();
  }

  @DistributedLock({ key: 'account:7', wait: '20ms' })
  async runWithShortWait(): Promise<void> {}

  @DistributedLock({ key: 'top' })
  @DistributedLock({ key: 'bottom' })
  async runWithTwoLocks(): Promise<boolean[]> {
    return [await fixture.isLocked('top'), await fixture.isLocked('bottom')];
  }

  @DistributedLock({ key: (key) => key() })
  async runWithComputedKey(_key: () => string): Promise<void> {}
}

async function createProvider<T>(type: Type<T>): Promise<T> {
  return (await fixture.startApp({ providers: [type] })).get(type);
}

describe('a locked call', () => {
  it('holds the key computed from its arguments until it settles', async () => {
    const accounts = await createProvider(Accounts);
    expect(await accounts.update(7, () => fixture.isLocked('account:7'))).toBe(true);
    expect(await fixture.isLocked('account:7')).toBe(false);
  });

  it('propagates the error of its method, and releases the lock', async () => {
    const accounts = await createProvider(Accounts);
    const error = new Error('overdrawn');
    await expect(accounts.update(7, () => Promise.reject(error))).rejects.toBe(error);
    expect(await fixture.isLocked('account:7')).toBe(false);
  });

  it('rejects with LockLostError if the lock was lost during the call', async () => {
    const accounts = await createProvider(Accounts);
    const call = accounts.update(7, () => fixture.holdKey('account:7').then(() => 'done'));
    await expect(call).rejects.toThrow(LockLostError);
    await expect(call).rejects.toMatchObject({ result: 'done' });
  });

  it('rejects during an outage, regardless of onHeld', async () => {
    const app = await fixture.startApp({
      providers: [Accounts],
      lock: await fixture.createOutageOptions(),
    });
    await expect(app.get(Accounts).update(7)).rejects.toThrow(LockUnavailableError);
    await expect(app.get(Accounts).getWithFallback(7)).rejects.toThrow(LockUnavailableError);
  });

  it('rejects if its key function throws or returns an empty key', async () => {
    const accounts = await createProvider(Accounts);
    await expect(accounts.runWithComputedKey(() => JSON.parse('{'))).rejects.toThrow('JSON');
    await expect(accounts.runWithComputedKey(() => '')).rejects.toThrow("key: '' is not a key");
  });

  it('re-enters its own key with reentrant: true, and exposes currentLease', async () => {
    const app = await fixture.startApp({ providers: [Accounts] });
    const accounts = app.get(Accounts);
    const getLeaseKey = () => app.get(LockService).currentLease?.key;
    expect(await accounts.update(7, () => accounts.reenter(getLeaseKey))).toBe('account:7');
  });

  it('rejects a nested call on its own key without reentrant, and never skips it', async () => {
    const accounts = await createProvider(Accounts);
    await expect(accounts.update(7, () => accounts.update(7))).rejects.toThrow('reentrant: true');
    await expect(accounts.update(7, () => accounts.runWithShortWait())).rejects.toThrow(
      'reentrant: true',
    );
    expect(fixture.logs.warn).toEqual([]);
  });

  it("propagates a nested call's LockHeldError instead of skipping", async () => {
    const accounts = await createProvider(Accounts);
    await fixture.holdKey('a');
    await expect(accounts.update(7, () => accounts.runOrThrow())).rejects.toThrow(LockHeldError);
  });
});

describe('when the lock is held', () => {
  it('skips by default, with one warning that names the key and the method', async () => {
    const accounts = await createProvider(Accounts);
    await fixture.holdKey('account:7');
    expect(await accounts.update(7)).toBeNull();
    expect(fixture.logs.warn).toEqual(['Skipped Accounts.update: the lock "account:7" is held.']);
  });

  it("throws with onHeld: 'throw'", async () => {
    const accounts = await createProvider(Accounts);
    await fixture.holdKey('a');
    await expect(accounts.runOrThrow()).rejects.toMatchObject({ name: 'LockHeldError', key: 'a' });
  });

  it("uses the module's onHeld, unless the method sets onHeld or is scheduled", async () => {
    class Jobs {
      @Interval(60_000)
      @DistributedLock({ key: 'a' })
      async poll(): Promise<void> {}
    }
    const app = await fixture.startApp({ providers: [Accounts, Jobs], lock: { onHeld: 'throw' } });
    await Promise.all([fixture.holdKey('account:7'), fixture.holdKey('a')]);
    await expect(app.get(Accounts).update(7)).rejects.toThrow(LockHeldError);
    expect(await app.get(Accounts).getWithFallback(7)).toBe('cached account 7');
    expect(await app.get(Jobs).poll()).toBeNull();
  });

  it('returns the result of an onHeld function, without a warning', async () => {
    const accounts = await createProvider(Accounts);
    await fixture.holdKey('a');
    expect(await accounts.getWithFallback(7)).toBe('cached account 7');
    expect(fixture.logs.warn).toEqual([]);
  });

  it('queues the call when wait is set', async () => {
    const app = await fixture.startApp({ providers: [Accounts] });
    const lease = await app.get(LockService).acquire('a');
    const call = app.get(Accounts).runWithWait();
    await waitUntil(async () => (await app.get(LockService).inspect('a'))?.waiting === 1);
    await lease.release();
    expect(await call).toBe('ran');
  });
});

describe('decorator targets', () => {
  it('acquires two locks on one method, the outermost first', async () => {
    const app = await fixture.startApp({ providers: [Accounts] });
    const events: string[] = [];
    app
      .get(LockService)
      .events$.subscribe(({ type, key }) => events.push(`${type} ${String(key)}`));
    expect(await app.get(Accounts).runWithTwoLocks()).toEqual([true, true]);
    expect(events).toEqual(['acquired top', 'acquired bottom', 'released bottom', 'released top']);
  });

  it('locks an inherited method', async () => {
    @Injectable()
    class Savings extends Accounts {
      override readonly prefix = 'savings';
    }
    const savings = await createProvider(Savings);
    expect(await savings.update(7, () => fixture.isLocked('savings:7'))).toBe(true);
  });

  it.each([
    ['request-scoped', Scope.REQUEST],
    ['transient', Scope.TRANSIENT],
  ])('locks a %s provider', async (_name, scope) => {
    const app = await fixture.startApp({
      providers: [{ provide: Accounts, useClass: Accounts, scope }],
    });
    const accounts = await app.resolve(Accounts);
    expect(await accounts.update(7, () => fixture.isLocked('account:7'))).toBe(true);
  });

  it("uses each app's own module when two share a process", async () => {
    const startAppWithPrefix = async (keyPrefix: string) =>
      (await fixture.startApp({ providers: [Accounts], lock: { keyPrefix } })).get(Accounts);
    const [first, samePrefix, otherPrefix] = [
      await startAppWithPrefix('one:'),
      await startAppWithPrefix('one:'),
      await startAppWithPrefix('two:'),
    ];
    const barrier = new Barrier();
    const call = first.update(7, () => barrier.wait());
    await barrier.reached;
    expect([await samePrefix.update(7), await otherPrefix.update(7)]).toEqual([null, 'updated']);
    barrier.open();
    await call;
  });

  it('rejects without running the method on an instance that Nest did not create', async () => {
    await createProvider(Accounts);
    let hasRun = false;
    await expect(new Accounts().update(7, () => (hasRun = true))).rejects.toThrow(
      /Accounts.update cannot acquire its lock.*List the class in providers/,
    );
    expect(hasRun).toBe(false);
  });

  it("preserves the method's name, length and metadata", () => {
    class Tagged {
      @DistributedLock({ key: 'a' })
      @SetMetadata('tag', 'kept')
      async transfer(_from: string, _to: string): Promise<void> {}
    }
    const transfer = Reflect.get(Tagged.prototype, 'transfer');
    expect([transfer.name, transfer.length]).toEqual(['transfer', 2]);
    expect(Reflect.getMetadata('tag', transfer)).toBe('kept');
  });
});

describe('validation at class definition', () => {
  it.each([
    [undefined, "Write { key: 'report' }"],
    ['report', "Write { key: 'report' }"],
    [{}, 'key: undefined is not a key'],
    [{ key: [] }, 'key: a list has 1 to'],
    [{ key: 'a', ttl: 5000 }, "Write '5000ms' or '5000s'"],
    [{ key: 'a', onHeld: 'wait' }, "onHeld: 'wait' is not a valid value"],
    [{ key: 'a', onheld: 'throw' }, 'onheld: there is no such option. Write one of: key, onHeld'],
  ])('throws for the options %j', (options, message) => {
    expect(() => DistributedLock(options as DistributedLockOptions)).toThrow(message);
  });

  it('throws for a static method, which belongs to no app', () => {
    expect(() => {
      class Tools {
        @DistributedLock({ key: 'a' })
        static async run(): Promise<void> {}
      }
      return Tools;
    }).toThrow('must be applied to an instance method');
  });
});
