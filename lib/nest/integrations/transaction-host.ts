import type { Locker } from '../../core/locker.ts';
import { type WrapperFactory, wrapMethodOnce } from '../method-wrapping.ts';

/** A provider of `TransactionHost`, from `@nestjs-cls/transactional`. Its instance is set later. */
interface TransactionHostProvider {
  readonly instance: unknown;
}

/** The transaction host providers of each running app, by its locker. */
const providersByLocker = new Map<Locker, TransactionHostProvider[]>();

/** Runs every transaction of `provider` in a lock scope, including those of `@Transactional`. */
export function registerTransactionHost(
  locker: Locker,
  provider: TransactionHostProvider,
  prototype: object,
): void {
  providersByLocker.getOrInsert(locker, []).push(provider);
  wrapMethodOnce(prototype, 'withTransaction', runTransactionInScope);
}

export function unregisterTransactionHosts(locker: Locker): void {
  providersByLocker.delete(locker);
}

const runTransactionInScope: WrapperFactory = (withTransaction) =>
  function (this: object, ...args: unknown[]): unknown {
    let run = (): unknown => withTransaction.apply(this, args);
    for (const [locker, providers] of providersByLocker) {
      if (!providers.some(({ instance }) => instance === this)) continue;
      const runInner = run;
      run = () => locker.runInScope(runInner);
    }
    return run();
  };
