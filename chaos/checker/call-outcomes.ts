import type { Call, ProcessLifetime } from '../history.ts';
import type { Violation } from './violation.ts';

/**
 * Allowed excess over `plannedMs`: `restartGrace` (3 s), a 2 s timeout on both acquire and release,
 * and scheduling delay under load.
 */
export const MAX_OVERRUN_MS = 10_000;

/** Checks the outcome and the duration of `call`. */
export function* findOutcomeViolations(
  call: Call,
  lifetime: ProcessLifetime,
): Generator<Violation> {
  const calls = [call];
  if (call.lostAt !== undefined) {
    if (call.method === 'withLock' && call.outcome === 'done') {
      yield { rule: 'success after loss', message: 'withLock resolved', calls };
    }
    if (call.heldUntil !== undefined && call.heldUntil > call.lostAt) {
      yield { rule: 'success after loss', message: 'a lost lease became valid again', calls };
    }
  }
  if (call.outcome === 'error') {
    yield { rule: 'unexpected error', message: call.error ?? '', calls };
  }
  const runningMs = measureRunningMs(call, lifetime);
  if (runningMs > call.plannedMs + MAX_OVERRUN_MS) {
    const message = `the call was still running after ${Math.round(runningMs)} ms (plannedMs: ${call.plannedMs})`;
    yield { rule: 'never ended', message, calls };
  }
}

function measureRunningMs({ calledAt, endedAt }: Call, lifetime: ProcessLifetime): number {
  const end = endedAt ?? lifetime.endedAt ?? Infinity;
  const suspendedDurationsMs = lifetime.suspensions.map(
    ({ from, to }) => Math.min(to, end) - Math.max(from, calledAt),
  );
  return suspendedDurationsMs.reduce(
    (remainingMs, ms) => remainingMs - Math.max(ms, 0),
    end - calledAt,
  );
}
