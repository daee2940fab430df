import type { Call, FaultRecord, History, TimeSpan } from '../history.ts';

/** The time that a client needs to replace a socket that a fault has left unresponsive. */
const RECONNECT_MS = 1500;

export function isOverlapping(a: TimeSpan, b: TimeSpan): boolean {
  return a.from <= b.to && b.from <= a.to;
}

export function isAffectedBy({ worker }: Call, { category, targetWorker }: FaultRecord): boolean {
  return category !== 'worker' || worker.startsWith(targetWorker);
}

/** Returns how long in `window` the call's worker may have been unable to reach a Redis majority. */
export function measureImpairedMs(
  call: Call,
  window: TimeSpan,
  { faults, lifetimes }: History,
): number {
  const faultSpans = faults
    .filter((fault) => fault.category !== 'tolerated' && isAffectedBy(call, fault))
    .map(({ from, to, recoveredAt }) => ({ from, to: Math.max(to + RECONNECT_MS, recoveredAt) }));
  const spans = [...faultSpans, ...lifetimes[call.worker]!.stalls].sort((a, b) => a.from - b.from);
  let [impairedMs, countedUntil] = [0, window.from];
  for (const span of spans) {
    const [from, to] = [Math.max(span.from, countedUntil), Math.min(span.to, window.to)];
    if (to <= from) continue;
    impairedMs += to - from;
    countedUntil = to;
  }
  return impairedMs;
}
