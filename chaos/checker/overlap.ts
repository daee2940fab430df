import type { Call } from '../history.ts';
import type { Violation } from './violation.ts';

export type Hold = Call & Required<Pick<Call, 'grantedAt' | 'heldUntil'>>;

/** Returns the calls whose lease was observed as valid, sorted by `grantedAt`. */
export function getSortedHolds(calls: Call[]): Hold[] {
  return calls
    .filter((call): call is Hold => call.heldUntil !== undefined)
    .sort((a, b) => a.grantedAt - b.grantedAt);
}

/** Finds each grant at which `key` had more valid leases than a holder's mode and permits allow. */
export function* findOverlaps(key: string, calls: Call[]): Generator<Violation> {
  let holders: Hold[] = [];
  for (const hold of getSortedHolds(calls)) {
    holders = [...holders.filter(({ heldUntil }) => heldUntil > hold.grantedAt), hold];
    if (!canShareKey(holders)) {
      yield { rule: 'overlap', message: `${key} had ${holders.length} holders`, calls: holders };
    }
  }
}

function canShareKey(holders: Hold[]): boolean {
  return (
    holders.every(({ mode }) => mode === 'read') ||
    holders.every(({ mode, permits }) => mode === 'write' && holders.length <= permits)
  );
}
