import type { Violation } from './checker/violation.ts';
import type { Call } from './history.ts';
import { getScenarioName, type ScenarioResult, type Scenario } from './scenario.ts';

const MAX_VIOLATIONS_PER_RULE = 2;
/** The report lists the faults that were active in this interval before a violation. */
const FAULT_LOOKBACK_MS = 8000;

export const formatCount = (count: number) => count.toLocaleString('en');

/**
 * A negative control passes if the checker finds an overlap. `set-nx` and `no-grace` are correct
 * without faults, so they must have no overlap before the first fault.
 */
export function hasPassed(
  { implementation }: Scenario,
  { violations, faultRecords }: ScenarioResult,
): boolean {
  if (implementation === 'library') return violations.length === 0;
  if (implementation === 'released') return violations.some(({ rule }) => rule === 'overlap');
  const overlaps = violations.filter(({ rule }) => rule === 'overlap');
  const firstFaultAt = faultRecords[0]?.from ?? Infinity;
  return (
    overlaps.length > 0 && overlaps.every((overlap) => getViolationTime(overlap)! > firstFaultAt)
  );
}

function getViolationTime({ calls }: Violation): number | undefined {
  return calls.at(-1)?.grantedAt ?? calls.at(-1)?.calledAt;
}

export function formatSummary(scenario: Scenario, result: ScenarioResult): string {
  const {
    faultRecords,
    acquisitionCount,
    durationSeconds,
    overlapCount,
    violations,
    outcomeCounts,
  } = result;
  const countsByRule = Array.from(
    Map.groupBy(violations, ({ rule }) => rule),
    ([rule, { length }]) => `; ${formatCount(length)} ${rule}`,
  );
  const statusBySchedule = {
    guarantee: `${formatCount(violations.length)} violations${countsByRule.join('')}`,
    beyond: `${formatCount(violations.length)} violations (${formatCount(overlapCount)} overlaps, to be fenced)`,
    reboots: overlapCount > 0 ? `detected: ${formatCount(overlapCount)} overlaps` : 'not detected',
  };
  const calls = Object.entries(outcomeCounts).map(
    ([outcome, count]) => `${formatCount(count)} ${outcome}`,
  );
  return (
    `${hasPassed(scenario, result) ? 'ok  ' : 'FAIL'} ${getScenarioName(scenario)}: ${faultRecords.length} faults, ` +
    `${formatCount(acquisitionCount)} acquisitions, ${Math.round(durationSeconds)} s, ${statusBySchedule[scenario.schedule]}\n` +
    `     calls: ${calls.join(', ')}`
  );
}

/** Formats the first violations of each rule, with their calls and the preceding faults. */
export function formatDetails(result: ScenarioResult): string {
  const formatTime = (time: number) => ((time - result.startedAt) / 1000).toFixed(4);

  const formatCall = (call: Call) => {
    const times = (
      ['calledAt', 'grantedAt', 'heldUntil', 'lostAt', 'callbackEndedAt', 'endedAt'] as const
    )
      .filter((field) => call[field] !== undefined)
      .map((field) => `${field} ${formatTime(call[field]!)}`);
    const { worker, id, method, mode, permits, keys, token, outcome = 'unfinished' } = call;
    const description = `${worker}#${id} ${method} ${mode}/${permits} ${keys.join('+')} ttl ${call.ttlMs} wait ${call.waitMs} token ${token ?? 'none'}`;
    return `${description}: ${times.join(', ')}: ${outcome}`;
  };
  const formatViolation = (violation: Violation) => {
    const time = getViolationTime(violation) ?? result.faultRecords.at(-1)?.from ?? 0;
    const faults = result.faultRecords
      .filter(({ from, to }) => from <= time && to >= time - FAULT_LOOKBACK_MS)
      .map(({ fault, from, to }) => `fault ${formatTime(from)} to ${formatTime(to)}: ${fault}`);
    const lines = [violation.message, ...faults, ...violation.calls.map(formatCall)];
    return `       ${lines.join('\n         ')}`;
  };

  const sortedViolations = result.violations.toSorted(
    (a, b) => (getViolationTime(a) ?? 0) - (getViolationTime(b) ?? 0),
  );
  return [...Map.groupBy(sortedViolations, ({ rule }) => rule)]
    .flatMap(([rule, violations]) => [
      `     ${rule} (${formatCount(violations.length)})`,
      ...violations.slice(0, MAX_VIOLATIONS_PER_RULE).map(formatViolation),
    ])
    .join('\n');
}
