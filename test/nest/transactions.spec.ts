// test/integration/postgres.spec.ts tests these lock and transaction nestings on a real database.
import { expect, it } from '@jest/globals';
import {
  ClsPluginTransactional,
  Transactional,
  type TransactionalAdapter,
  TransactionHost,
} from '@nestjs-cls/transactional';
import { Controller, Injectable, Post, Scope } from '@nestjs/common';
import { ClsModule } from 'nestjs-cls';
import { DistributedLock, LockLostError, LockService } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();
/** Whether the keys `own` and `inner` were locked at each commit. */
const lockStatesAtCommit: boolean[][] = [];

async function runTransaction<T>(callback: () => Promise<T>): Promise<T> {
  const result = await callback();
  lockStatesAtCommit.push([await fixture.isLocked('own'), await fixture.isLocked('inner')]);
  return result;
}

/** Creates a decorator that simulates a third-party library with no built-in integration. */
function createDecorator(wrap: (invoke: () => Promise<unknown>) => unknown): MethodDecorator {
  return (_prototype, _name, descriptor: PropertyDescriptor) => {
    const method = descriptor.value as (...args: unknown[]) => Promise<unknown>;
    descriptor.value = function (this: object, ...args: unknown[]) {
      return wrap(() => method.apply(this, args));
    };
  };
}
const ThirdPartyTransactional = createDecorator(runTransaction);
const RetryOnce = createDecorator((invoke) => invoke().catch(invoke));
const Cached = createDecorator(async () => 'cached');

const adapter: TransactionalAdapter<object, object, object> = {
  connection: {},
  optionsFactory: () => ({
    getFallbackInstance: () => ({}),
    wrapWithTransaction: (_options, callback, setTransaction) =>
      runTransaction(() => (setTransaction({}), callback())),
  }),
};

@Injectable()
class Accounts {
  readonly fencingTokens: number[] = [];

  constructor(private readonly locks: LockService) {}

  @ThirdPartyTransactional
  @DistributedLock({ key: 'own' })
  async runWithLockBelowTransaction(callback?: () => unknown): Promise<string> {
    await this.locks.withLock('inner', () => callback?.());
    return 'done';
  }

  @DistributedLock({ key: 'inner' })
  @ThirdPartyTransactional
  @DistributedLock({ key: 'own' })
  async runWithTransactionBetweenLocks(): Promise<void> {}

  @ThirdPartyTransactional
  @DistributedLock({ key: 'own', deferRelease: false })
  async runWithoutDeferredRelease(): Promise<void> {}

  @RetryOnce
  @DistributedLock({ key: 'own' })
  async failFirstAttempt(): Promise<void> {
    if (this.fencingTokens.push(this.locks.currentLease!.fencingToken) === 1)
      throw new Error('conflict');
  }

  @Cached
  @DistributedLock({ key: 'own' })
  async getCached(): Promise<string> {
    return 'fresh';
  }

  @DistributedLock({ key: 'own' })
  async runWithLock(): Promise<void> {}

  @Transactional()
  async callTwice(): Promise<void> {
    await this.runWithLock();
    await this.runWithLock();
    await this.locks.withLock('inner', () => {});
  }
}

/** Skips init(), because the integration must not depend on a lifecycle hook. */
async function compileApp() {
  lockStatesAtCommit.length = 0;
  const imports = [ClsModule.forRoot({ plugins: [new ClsPluginTransactional({ adapter })] })];
  return fixture.closeAfterTest(await fixture.compileModule({ imports, providers: [Accounts] }));
}

it("holds only the method's own lock until the outer decorator has settled", async () => {
  const accounts = (await compileApp()).get(Accounts);
  expect(await accounts.runWithLockBelowTransaction()).toBe('done');
  await accounts.runWithTransactionBetweenLocks();
  await accounts.runWithoutDeferredRelease();
  expect(lockStatesAtCommit).toEqual([
    [true, false],
    [true, true],
    [false, false],
  ]);
  expect(await fixture.isLocked('own')).toBe(false);
});

it('rejects with LockLostError when the deferred release detects a lost lock', async () => {
  const call = (await compileApp())
    .get(Accounts)
    .runWithLockBelowTransaction(() => fixture.deleteKey('own'));
  await expect(call).rejects.toBeInstanceOf(LockLostError);
  await expect(call).rejects.toMatchObject({ result: 'done' });
});

it('lets an outer retry decorator reuse the lease, and an outer cache decorator bypass the lock', async () => {
  const accounts = (await compileApp()).get(Accounts);
  await accounts.failFirstAttempt();
  expect(accounts.fencingTokens).toEqual([accounts.fencingTokens[0], accounts.fencingTokens[0]]);
  await fixture.holdKey('own');
  expect(await accounts.getCached()).toBe('cached');
});

it('makes each @nestjs-cls/transactional transaction a lock scope, from a decorator or TransactionHost', async () => {
  const app = await compileApp();
  await app.get(Accounts).callTwice();
  await app.get(TransactionHost).withTransaction(() => app.get(Accounts).runWithLock());
  expect(lockStatesAtCommit).toEqual([
    [true, true],
    [true, false],
  ]);
  expect([await fixture.isLocked('own'), fixture.logs.warn]).toEqual([false, []]);
});

it.each([Scope.DEFAULT, Scope.REQUEST])(
  'defers the release of a route handler of scope %d',
  async (scope) => {
    @Controller({ scope })
    class Routes {
      @Post()
      @ThirdPartyTransactional
      @DistributedLock({ key: 'own' })
      async update(): Promise<void> {}
    }
    lockStatesAtCommit.length = 0;
    const app = await fixture.startHttpApp({ controllers: [Routes] });
    expect((await fetch(await app.getUrl(), { method: 'POST' })).status).toBe(201);
    expect(lockStatesAtCommit).toEqual([[true, false]]);
  },
);
