import { inspect } from 'node:util';
import ms from 'ms';

/** A `Temporal.Duration`, by shape, so that users need no Temporal typings. */
interface TemporalDuration {
  total(unit: 'milliseconds'): number;
}

/**
 * A length of time: a string with a unit (`'250ms'`, `'30s'`, `'2 minutes'`) or a
 * `Temporal.Duration`. A unitless number is seconds for `ttl`; elsewhere it must be 0 or `Infinity`.
 */
export type Duration = string | number | TemporalDuration;

/** Above this, an expiry in milliseconds loses precision in Lua. */
const MAX_DURATION_MS = ms('100y');

/** Parses the option `name` as whole milliseconds. Zero and `Infinity` are allowed. */
export function parseDuration(name: string, value: Duration): number {
  return convertToMilliseconds(name, value, 0);
}

/** Parses a lease TTL as whole milliseconds. A number below `unitlessLimit` is seconds. */
export function parseTtl(name: string, value: Duration, unitlessLimit = 1000): number {
  const ttlMs = convertToMilliseconds(name, value, unitlessLimit);
  if (ttlMs === 0 || ttlMs === Infinity) {
    throw new RangeError(
      `${name}: ${inspect(value)} is out of range: a lease must last more than 0 and at most 100 years. Write a duration like '30s'.`,
    );
  }
  return ttlMs;
}

function convertToMilliseconds(name: string, value: Duration, unitlessLimit: number): number {
  const number = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
  const isUnitless = typeof number === 'number' && !Number.isNaN(number);
  if (isUnitless && number > 0 && number >= unitlessLimit && number !== Infinity) {
    const reason = unitlessLimit > 0 ? 'unitless numbers are seconds' : 'it has no unit';
    throw new RangeError(
      `${name}: ${number} is ambiguous, because ${reason}. Write '${number}ms' or '${number}s'.`,
    );
  }
  const totalMs = isUnitless ? number * 1000 : parseDurationWithUnit(value);
  if (totalMs === undefined) {
    throw new TypeError(
      `${name}: ${inspect(value)} is not a duration. Write one like '250ms', '30s' or '5m'.`,
    );
  }
  if (totalMs < 0) {
    throw new RangeError(`${name}: ${inspect(value)} is negative. Write a duration like '30s'.`);
  }
  if (totalMs > MAX_DURATION_MS && totalMs !== Infinity) {
    throw new RangeError(
      `${name}: ${inspect(value)} exceeds the maximum of 100 years. Write a duration like '30s'.`,
    );
  }
  return totalMs > 0 ? Math.max(1, Math.round(totalMs)) : 0;
}

function parseDurationWithUnit(value: unknown): number | undefined {
  if (typeof value === 'string') {
    return value.trim() === '' ? undefined : ms(value.trim() as ms.StringValue);
  }
  // Weeks, months and years have no length without a starting date.
  return value instanceof Temporal.Duration
    ? value.total({ unit: 'milliseconds', relativeTo: Temporal.Now.plainDateISO() })
    : undefined;
}
