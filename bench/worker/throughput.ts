import assert from 'node:assert/strict';
import { measureThroughput } from '../concurrency.ts';
import type { LockAdapter, LockSpec } from '../adapters/lock-adapter.ts';
import { createKeyGenerator, type KeyOptions } from './keys.ts';

export interface Workload extends KeyOptions {
  callerCount: number;
  /** Assigned to the callers round-robin. */
  specs?: LockSpec[];
}

/** Measures acquire-release cycles per second. */
export async function measureCycles(
  adapter: LockAdapter,
  workload: Workload & { durationSeconds: number },
) {
  const { callerCount, durationSeconds, specs = [{}] } = workload;
  const runners = specs.map((spec) => adapter.createRunner(spec));
  const generateKey = createKeyGenerator(workload);
  let runCount = 0;
  const criticalSection = () => runCount++;
  const { iterationCount, perSecond } = await measureThroughput(
    callerCount,
    durationSeconds,
    (callerIndex) => runners[callerIndex % runners.length]!(generateKey(), criticalSection),
  );
  assert.equal(
    runCount,
    iterationCount,
    `The callback ran ${runCount} times in ${iterationCount} cycles`,
  );
  return perSecond;
}

/** Measures failed acquires per second, with one caller per key. Another process holds `keys`. */
export async function measureFailedAcquires(
  adapter: LockAdapter,
  input: { keys: string[]; durationSeconds: number },
) {
  const { keys, durationSeconds } = input;
  const tryAcquire = adapter.createAcquirer!({});
  const { perSecond } = await measureThroughput(
    keys.length,
    durationSeconds,
    async (callerIndex) => {
      if (await tryAcquire(keys[callerIndex]!)) {
        assert.fail(`Acquired "${keys[callerIndex]}" while another process held it`);
      }
    },
  );
  return perSecond;
}
