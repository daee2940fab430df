import type { Call, History } from '../history.ts';
import { isRevocableKey } from '../worker/workload.ts';
import { isAffectedBy, isOverlapping, measureImpairedMs } from './impairment.ts';
import { type Grant, isExclusive, isGrant } from './tokens.ts';
import type { Violation } from './violation.ts';

/** A release that took this long has timed out, and its call resolves with a warning. */
const RELEASE_TIMEOUT_MS = 1800;
const MAX_LOSS_DETECTION_MS = 1000;
/** CPU contention alone can cause the loss of a lease with a shorter TTL. */
const MIN_CHECKED_TTL_MS = 1500;
/** A lease is renewed with 60% of its TTL left, so it survives an outage below this fraction. */
const TOLERATED_TTL_FRACTION = 0.4;

/** Finds holders that detected a conflicting grant late, or never. */
export function* findUnreportedLosses(
  key: string,
  calls: Call[],
  history: History,
): Generator<Violation> {
  let holders: Grant[] = [];
  for (const grant of calls.filter(isGrant).sort((a, b) => a.grantedAt - b.grantedAt)) {
    holders = holders.filter(
      ({ callbackEndedAt, heldUntil = 0 }) => (callbackEndedAt ?? heldUntil) > grant.grantedAt,
    );
    for (const holder of holders) {
      if (holder.token > grant.token || !(isExclusive(holder) || isExclusive(grant))) continue;
      const { outcome, endedAt, callbackEndedAt, heldUntil = 0 } = holder;
      const violation = { message: `${key} was granted during a callback`, calls: [holder, grant] };
      if (outcome === 'done' && endedAt! - callbackEndedAt! < RELEASE_TIMEOUT_MS) {
        yield { rule: 'success after another was granted', ...violation };
      }
      const undetectedSpan = { from: grant.grantedAt, to: heldUntil };
      const undetectedMs =
        heldUntil - grant.grantedAt - measureImpairedMs(holder, undetectedSpan, history);
      if (undetectedMs > MAX_LOSS_DETECTION_MS) yield { rule: 'loss not noticed', ...violation };
    }
    holders.push(grant);
  }
}

/** Reports a renewing lease that was lost although its worker could reach a majority of Redis. */
export function* findAvoidableLoss(call: Call, history: History): Generator<Violation> {
  const { method, ttlMs, keys, lostAt, outcome, grantedAt, endedAt } = call;
  if (method === 'getLock' || ttlMs < MIN_CHECKED_TTL_MS || keys.some(isRevocableKey)) return;
  if (grantedAt === undefined || (lostAt === undefined && outcome !== 'lost')) return;

  const to = lostAt ?? endedAt!;
  const impairedMs = measureImpairedMs(call, { from: to - ttlMs, to }, history);
  // `release()` also returns false during an outage, which includes a slot migration.
  const releaseSpan = { from: call.callbackEndedAt ?? to, to };
  const wasReleaseImpaired =
    lostAt === undefined &&
    history.faults.some(
      (fault) =>
        isAffectedBy(call, fault) &&
        isOverlapping({ from: fault.from, to: fault.recoveredAt }, releaseSpan),
    );
  if (impairedMs >= ttlMs * TOLERATED_TTL_FRACTION || wasReleaseImpaired) return;
  const message = `a lease of ${ttlMs} ms was lost after ${Math.round(impairedMs)} ms of faults`;
  yield { rule: 'lost with a healthy majority', message, calls: [call] };
}
