import type { Call } from '../history.ts';
import { getSortedHolds } from './overlap.ts';
import type { Violation } from './violation.ts';

export type Grant = Call & Required<Pick<Call, 'grantedAt' | 'token'>>;

export const isGrant = (call: Call): call is Grant => call.token !== undefined;
export const isExclusive = ({ mode, permits }: Call) => mode === 'write' && permits === 1;
const maxByToken = (a: Grant | undefined, b: Grant) => (a && a.token >= b.token ? a : b);

/**
 * A token must exceed every token granted before its call started, and exclusive grants must have
 * distinct tokens. Neither assumes mutual exclusion, so both apply even when holders overlap.
 */
export function* findCallOrderViolations(key: string, calls: Call[]): Generator<Violation> {
  const sortedGrants = calls.filter(isGrant).sort((a, b) => a.grantedAt - b.grantedAt);
  const exclusiveGrantsByToken = new Map<number, Grant>();
  let highest: Grant | undefined;
  let nextIndex = 0;
  for (const grant of sortedGrants.toSorted((a, b) => a.calledAt - b.calledAt)) {
    while (sortedGrants[nextIndex]!.grantedAt < grant.calledAt)
      highest = maxByToken(highest, sortedGrants[nextIndex++]!);
    const firstWithToken = isExclusive(grant)
      ? exclusiveGrantsByToken.getOrInsert(grant.token, grant)
      : grant;
    yield* checkTokenExceeds(key, grant, firstWithToken === grant ? highest : firstWithToken);
  }
}

/** Mutually exclusive holders must have tokens in the order in which they held `key`. */
export function* findHoldOrderViolations(key: string, calls: Call[]): Generator<Violation> {
  let highest: Grant | undefined;
  let highestExclusive: Grant | undefined;
  for (const grant of getSortedHolds(calls)) {
    if (!isGrant(grant)) continue;
    yield* checkTokenExceeds(key, grant, isExclusive(grant) ? highest : highestExclusive);
    highest = maxByToken(highest, grant);
    if (isExclusive(grant)) highestExclusive = maxByToken(highestExclusive, grant);
  }
}

function* checkTokenExceeds(
  key: string,
  grant: Grant,
  earlier: Grant | undefined,
): Generator<Violation> {
  if (!earlier || grant.token > earlier.token) return;
  const message = `${key} was granted with token ${grant.token} after token ${earlier.token}`;
  yield { rule: 'token order', message, calls: [earlier, grant] };
}
