import type { Call, History } from '../history.ts';
import { isRevocableKey } from '../worker/workload.ts';
import { findOutcomeViolations } from './call-outcomes.ts';
import { findFalseConflicts } from './false-conflicts.ts';
import { findAvoidableLoss, findUnreportedLosses } from './lease-losses.ts';
import { findOverlaps } from './overlap.ts';
import { findCallOrderViolations, findHoldOrderViolations } from './tokens.ts';
import type { Violation } from './violation.ts';

/** Checks every invariant that applies while the faults are within the guarantee. */
export function checkHistory(history: History): Violation[] {
  const { calls, lifetimes } = history;
  // A deleted key has two holders until the first detects the loss. `findUnreportedLosses` bounds
  // that.
  const undeletedCalls = calls.filter(({ keys }) => !keys.some(isRevocableKey));
  return [
    ...applyRulePerKey(undeletedCalls, findOverlaps),
    ...checkTokenOrder(calls),
    ...applyRulePerKey(undeletedCalls, findHoldOrderViolations),
    ...applyRulePerKey(calls, (key, keyCalls) => findUnreportedLosses(key, keyCalls, history)),
    ...findFalseConflicts(history),
    ...calls.flatMap((call) => [
      ...findOutcomeViolations(call, lifetimes[call.worker]!),
      ...findAvoidableLoss(call, history),
    ]),
  ];
}

/** Checks the invariant that fenced writes depend on, which applies under any fault. */
export function checkTokenOrder(calls: Call[]): Violation[] {
  return applyRulePerKey(calls, findCallOrderViolations);
}

export function countOverlaps(calls: Call[]): number {
  return applyRulePerKey(calls, findOverlaps).length;
}

function applyRulePerKey(calls: Call[], rule: (key: string, calls: Call[]) => Iterable<Violation>) {
  const callsByKey = new Map<string, Call[]>();
  for (const call of calls) {
    for (const key of call.keys) callsByKey.getOrInsertComputed(key, () => []).push(call);
  }
  return [...callsByKey].flatMap(([key, keyCalls]) => [...rule(key, keyCalls)]);
}
