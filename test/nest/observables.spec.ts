import { setImmediate } from 'node:timers/promises';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  concat,
  defer,
  firstValueFrom,
  isObservable,
  lastValueFrom,
  NEVER,
  Observable,
  of,
  Subject,
  throwError,
  toArray,
} from 'rxjs';
import { DistributedLock, LockLostError, LockService } from '../../lib/index.ts';
import { blockEventLoop, waitForWaiterCount } from '../support/locks.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();

/** Simulates a third-party decorator that returns a promise regardless of the declared type. */
function Delayed(_prototype: object, _name: string, descriptor: PropertyDescriptor): void {
  const method = descriptor.value as (source: unknown) => unknown;
  descriptor.value = (source: unknown) => setImmediate().then(() => method(source));
}

@Injectable()
class Feeds {
  callCount = 0;

  @DistributedLock({ key: 'feed' })
  streamWithDeclaredType<T>(source: Observable<T>): Observable<T> {
    this.callCount++;
    return source;
  }

  @DistributedLock({ key: 'feed', wait: '20s', ttl: '1s' })
  streamWithWait<T>(source: Observable<T>): Observable<T> {
    this.callCount++;
    return source;
  }

  @DistributedLock({ key: 'feed', wait: '20s' })
  blockAfterWait(): Observable<string> {
    blockEventLoop(1200);
    return of('done');
  }

  @DistributedLock({ key: 'feed' })
  @Delayed
  streamThroughWrapper<T>(source: Observable<T>): Observable<T> {
    return source;
  }

  @DistributedLock({ key: 'feed', onHeld: () => of('stale', 'staler') })
  streamWithFallback(): Observable<string> {
    return of('fresh');
  }

  @DistributedLock({ key: 'feed' })
  async getPromisedStream<T>(source: Observable<T>): Promise<Observable<T>> {
    return source;
  }

  @DistributedLock({ key: 'feed' })
  streamWithInferredType<T>(source: Observable<T>) {
    return source;
  }

  @DistributedLock({ key: 'feed' })
  getPromiseWithInferredType() {
    return fixture.isLocked('feed');
  }
}

/** Emits whether the key is locked, asynchronously after subscription. `probes` does so twice. */
const probe = defer(() => setImmediate().then(() => fixture.isLocked('feed')));
const probes = concat(probe, probe);
const collectValues = <T>(stream: Observable<T>) => lastValueFrom(stream.pipe(toArray()));

let feeds: Feeds;
let locks: LockService;
let acquireCount: number;

beforeEach(async () => {
  const app = await fixture.startApp({ providers: [Feeds] });
  feeds = app.get(Feeds);
  locks = app.get(LockService);
  acquireCount = 0;
  locks.events$.subscribe(({ type }) => (acquireCount += Number(type === 'acquired')));
});

describe('a method declared to return an Observable', () => {
  it('holds the lock from each subscription until completion, and not before subscription', async () => {
    const stream = feeds.streamWithDeclaredType(probes);
    expect(isObservable(stream)).toBe(true);
    await locks.ping();
    expect([feeds.callCount, acquireCount]).toEqual([0, 0]);

    expect(await collectValues(stream)).toEqual([true, true]);
    expect(await collectValues(stream)).toEqual([true, true]);
    expect(await fixture.isLocked('feed')).toBe(false);
    expect([feeds.callCount, acquireCount]).toEqual([2, 2]);
  });

  it('holds the lock if an inner decorator returns the stream asynchronously', async () => {
    expect(await collectValues(feeds.streamThroughWrapper(probes))).toEqual([true, true]);
  });

  it('emits its value when it blocks the event loop for 1.2 s after a handoff', async () => {
    const lease = await locks.acquire('feed');
    const values = collectValues(feeds.blockAfterWait());
    await waitForWaiterCount(locks, 'feed', 1);
    await lease.release();
    expect(await values).toEqual(['done']);
  });

  it('releases the lock when the stream errors', async () => {
    const error = new Error('broken');
    await expect(collectValues(feeds.streamWithDeclaredType(throwError(() => error)))).rejects.toBe(
      error,
    );
    expect(await fixture.isLocked('feed')).toBe(false);
  });

  it('unsubscribes from its source and releases the lock when it is unsubscribed', async () => {
    const source = new Subject<never>();
    expect(await firstValueFrom(feeds.streamWithDeclaredType(concat(probe, source)))).toBe(true);
    await waitUntil(async () => !(await fixture.isLocked('feed')));
    expect(source.observed).toBe(false);
  });

  it('holds the lock after unsubscription until its inner promise has settled', async () => {
    const barrier = new Barrier();
    const subscription = feeds.streamWithDeclaredType(defer(() => barrier.wait())).subscribe();
    await barrier.reached;
    subscription.unsubscribe();
    await locks.ping();
    expect(await collectValues(feeds.streamWithDeclaredType(of('overlapped')))).toEqual([null]);
    barrier.open();
    await waitUntil(async () => !(await fixture.isLocked('feed')), { timeoutMs: 5000 });
  });

  it('unsubscribes from a source that never emits, one ttl after it is unsubscribed', async () => {
    const source = new Subject<never>();
    const subscription = feeds.streamWithWait(source).subscribe();
    await waitUntil(() => source.observed);
    subscription.unsubscribe();
    expect(source.observed).toBe(true);
    await waitUntil(async () => !(await fixture.isLocked('feed')), { timeoutMs: 5000 });
    expect(source.observed).toBe(false);
  });

  it('is removed from the queue when it is unsubscribed', async () => {
    await using _lease = await locks.acquire('feed');
    const subscription = feeds.streamWithWait(NEVER).subscribe();
    await waitUntil(async () => (await locks.inspect('feed'))?.waiting === 1);
    subscription.unsubscribe();
    await waitUntil(async () => (await locks.inspect('feed'))?.waiting === 0);
    expect(feeds.callCount).toBe(0);
  });

  it('unsubscribes from its source and errors when the lock is lost', async () => {
    const source = new Subject<never>();
    const outcome = collectValues(feeds.streamWithWait(source)).catch((error: unknown) => error);
    await waitUntil(() => source.observed);
    await fixture.holdKey('feed');
    expect(await outcome).toBeInstanceOf(LockLostError);
    expect(source.observed).toBe(false);
  });

  it("emits null, or onHeld's stream, when the lock is held", async () => {
    await fixture.holdKey('feed');
    expect(await collectValues(feeds.streamWithDeclaredType(probes))).toEqual([null]);
    expect(await collectValues(feeds.streamWithFallback())).toEqual(['stale', 'staler']);
  });
});

describe('a method that returns a promise of an Observable', () => {
  it("runs the stream under the method's lease", async () => {
    expect(await collectValues(await feeds.getPromisedStream(probes))).toEqual([true, true]);
    expect(await fixture.isLocked('feed')).toBe(false);
    expect(acquireCount).toBe(1);
  });

  it('releases the lock while there is no subscriber, and reacquires it for a late subscriber', async () => {
    const stream = await feeds.getPromisedStream(probes);
    await waitUntil(async () => !(await fixture.isLocked('feed')));
    expect(await collectValues(stream)).toEqual([true, true]);
    await fixture.holdKey('feed');
    expect(await collectValues(stream)).toEqual([null]);
  });
});

describe('a method with no declared return type', () => {
  it('can be subscribed to if it returns an Observable', async () => {
    expect(await collectValues(feeds.streamWithInferredType(probes))).toEqual([true, true]);
    expect(await fixture.isLocked('feed')).toBe(false);
    expect(acquireCount).toBe(1);
  });

  it('can be awaited if it returns a promise', async () => {
    expect(await feeds.getPromiseWithInferredType()).toBe(true);
    await fixture.holdKey('feed');
    expect(await feeds.getPromiseWithInferredType().catch(() => 'failed')).toBeNull();
  });
});
