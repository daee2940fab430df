import { getMonotonicMs, type Outcome } from '../history.ts';
import type { Job } from './workload.ts';

/** The lease state that is visible to a holder. */
export interface ObservedLease {
  readonly held: boolean;
  readonly fencingToken?: number;
}

/** A lock implementation under test. `runJob` rejects only on an unexpected error. */
export interface LockAdapter {
  runJob(job: Job, callback: (lease: ObservedLease) => Promise<void>): Promise<Outcome>;
  close(): Promise<void>;
}

/** For a lock with no lease object: valid for `ttlMs`, measured from before the acquire request. */
export function createFixedLease(ttlMs: number): ObservedLease {
  const validUntil = getMonotonicMs() + ttlMs * 0.99;
  return {
    get held() {
      return getMonotonicMs() < validUntil;
    },
  };
}
