import { expect, it } from '@jest/globals';
import * as fc from 'fast-check';
import { createOwnerValue } from '../../lib/common/owner-value.ts';
import type { Claim, LockStore } from '../../lib/common/lock-store.ts';
import { MemoryLockStore } from '../../lib/index.ts';
import { createStore } from '../../lib/stores/create-store.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
const TTL_MS = 60_000;

interface Caller {
  claim: Claim;
  permits: number;
  granted: Promise<unknown>;
}

/** A minimal reference implementation of the grant rules for one key. */
class ReferenceModel {
  holders: Caller[] = [];
  queue: Caller[] = [];

  canAdmit({ permits }: Caller): boolean {
    const limits = [permits, ...this.holders.map((holder) => holder.permits)];
    if (limits.includes(Infinity)) return limits.every((limit) => limit === Infinity);
    return limits.every((limit) => limits.length <= limit);
  }

  /** Removes `caller`, and returns the waiters that are granted as a result. */
  remove(caller: Caller): Caller[] {
    this.holders = this.holders.filter((other) => other !== caller);
    this.queue = this.queue.filter((other) => other !== caller);
    const admitted: Caller[] = [];
    while (this.queue[0] && this.canAdmit(this.queue[0])) {
      admitted.push(this.queue[0]);
      this.holders.push(this.queue.shift()!);
    }
    return admitted;
  }
}

const stepArbitrary = fc.record({
  action: fc.constantFrom('acquire', 'wait', 'wait', 'cancel', 'renew', 'release', 'expire'),
  permits: fc.constantFrom(1, 2, 3, Infinity),
  selector: fc.nat(20),
});
type Step = typeof stepArbitrary extends fc.Arbitrary<infer T> ? T : never;

async function runSteps(stores: LockStore[], key: string, steps: Step[]): Promise<void> {
  const model = new ReferenceModel();
  let lastToken = 0;
  const expectGrants = async (callers: Caller[]) => {
    await Promise.all(callers.map((caller) => caller.granted));
    for (const { claim } of callers) {
      expect(claim.fencingToken).toBeGreaterThan(lastToken);
      expect(await claim.renew(TTL_MS, claim.fencingToken)).toBe(true);
    }
    lastToken = Math.max(lastToken, ...callers.map(({ claim }) => claim.fencingToken));
  };

  for (const { action, permits, selector } of steps) {
    const store = stores[selector % stores.length]!;
    const candidates = action === 'cancel' ? model.queue : model.holders;
    const selectedCaller = candidates[selector % candidates.length];
    if (action === 'acquire' || action === 'wait') {
      const shouldEnqueue = action === 'wait';
      const value = createOwnerValue(store.id, permits);
      const claim = store.createClaim({
        keys: [key],
        ownerValue: value,
        ttlMs: TTL_MS,
        maxHolders: permits,
        shouldEnqueue,
      });
      const caller: Caller = { claim, permits, granted: Promise.resolve() };
      const isAdmitted = model.queue.length === 0 && model.canAdmit(caller);
      expect(await claim.tryAcquire()).toBe(isAdmitted ? 'granted' : 'held');
      if (isAdmitted) {
        model.holders.push(caller);
        await expectGrants([caller]);
      } else if (shouldEnqueue) {
        caller.granted = claim.waitForGrant();
        model.queue.push(caller);
      }
    } else if (selectedCaller && action === 'renew') {
      expect(await selectedCaller.claim.renew(TTL_MS, selectedCaller.claim.fencingToken)).toBe(
        true,
      );
    } else if (selectedCaller) {
      // A release that retains the key for 5 ms makes it end by expiry.
      expect(await selectedCaller.claim.release(action === 'expire' ? 5 : 0)).toBe(
        action !== 'cancel',
      );
      await expectGrants(model.remove(selectedCaller));
      const isHolder = async () =>
        (await store.inspect(key))?.holders.some(
          ({ owner }) => owner === selectedCaller.claim.ownerValue,
        );
      if (action === 'expire') await waitUntil(async () => !(await isHolder()), { intervalMs: 1 });
      expect(await selectedCaller.claim.renew(TTL_MS, 0)).toBe(false);
    }

    const info = await store.inspect(key);
    expect(new Set(info?.holders.map(({ owner }) => owner))).toEqual(
      new Set(model.holders.map(({ claim }) => claim.ownerValue)),
    );
    expect(info?.waiting ?? 0).toBe(model.queue.length);
  }
  for (const { claim } of [...model.queue.toReversed(), ...model.holders]) await claim.release(0);
  expect(await stores[0]!.inspect(key)).toBeNull();
}

it.each(['memory', 'Redis'])(
  'the %s store matches a reference model',
  async (storeType) => {
    const options = storeType === 'memory' ? { store: new MemoryLockStore() } : fixture.options;
    const stores = [0, 1].map(() => fixture.closeAfterTest(createStore(options, fixture.logger)));
    if (storeType === 'Redis')
      await waitUntil(async () => (await fixture.redis.client.pubsub('CHANNELS')).length === 2);
    let runIndex = 0;
    const steps = fc.array(stepArbitrary, { maxLength: 40, size: 'max' });
    await fc.assert(
      fc.asyncProperty(steps, (sequence) => runSteps(stores, `k${runIndex++}`, sequence)),
      { seed: 20_270_105, numRuns: 120 },
    );
    expect(await fixture.redis.client.keys('*k[0-9]*')).toEqual([]);
  },
  60_000,
);
