import type { Call, History } from '../history.ts';
import { MAX_OVERRUN_MS } from './call-outcomes.ts';
import { isAffectedBy, isOverlapping } from './impairment.ts';
import type { Violation } from './violation.ts';

/** Finds calls with outcome `held` although no other call can have had any of their keys in Redis. */
export function findFalseConflicts(history: History): Violation[] {
  const byCallTime = history.calls.toSorted((a, b) => a.calledAt - b.calledAt);
  const conflicts = byCallTime.filter(({ outcome }) => outcome === 'held');
  /**
   * Per key, the two calls so far with the latest `until`. Two, since one may be the conflict
   * itself.
   */
  const candidatesByKey = new Map<string, { call: Call; until: number }[]>();
  const violations: Violation[] = [];
  let nextIndex = 0;

  for (const conflict of conflicts.sort((a, b) => a.endedAt! - b.endedAt!)) {
    for (; (byCallTime[nextIndex]?.calledAt ?? Infinity) <= conflict.endedAt!; nextIndex++) {
      const call = byCallTime[nextIndex]!;
      const candidate = { call, until: getLatestHoldTime(call, history) };
      for (const key of call.keys) {
        const candidates = [...(candidatesByKey.get(key) ?? []), candidate];
        candidatesByKey.set(key, candidates.sort((a, b) => b.until - a.until).slice(0, 2));
      }
    }
    const otherCandidates = conflict.keys
      .flatMap((key) => candidatesByKey.get(key)!)
      .filter(({ call }) => call !== conflict);
    if (otherCandidates.some(({ until }) => until >= conflict.calledAt + conflict.waitMs)) continue;
    violations.push({
      rule: 'held with no holder',
      message: `${conflict.keys.join('+')} was reported as held`,
      calls: [...otherCandidates.map(({ call }) => call), conflict],
    });
  }
  return violations;
}

/** Returns the latest time at which Redis may have had a key or a queue entry of `call`. */
function getLatestHoldTime(call: Call, { faults, lifetimes, isQuorum }: History): number {
  const { calledAt, callbackEndedAt = calledAt, outcome, ttlMs } = call;
  const endedAt = call.endedAt ?? lifetimes[call.worker]!.endedAt ?? Infinity;
  const lifetime = { from: calledAt, to: endedAt };
  // A restart or failover can restore a released key or a queue entry.
  const rollbackWindow = {
    from: call.waitMs > 0 || isQuorum ? calledAt : callbackEndedAt,
    to: endedAt + ttlMs,
  };
  const canHaveLeakedKey = faults.some((fault) =>
    fault.category === 'data-loss'
      ? isOverlapping(
          { from: fault.from, to: isQuorum ? fault.recoveredAt : fault.to },
          rollbackWindow,
        )
      : isAffectedBy(call, fault) &&
        isOverlapping({ from: fault.from, to: fault.recoveredAt }, lifetime),
  );
  if (canHaveLeakedKey || (outcome !== 'done' && outcome !== 'held'))
    return endedAt + ttlMs + MAX_OVERRUN_MS;
  // A quorum call returns on a majority of replies, and releases a minority of grants afterwards.
  if (isQuorum) return endedAt + 1000;
  // A multi-key call holds its first keys while it waits for the others.
  return outcome === 'done' || call.keys.length > 1 ? endedAt : -Infinity;
}
