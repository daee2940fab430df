import type { CronTime } from 'cron';

const MAX_CRON_HOLD_MS = 30_000;

interface CronOptions {
  cronTime: CronTime['source'] | Date;
  timeZone?: string;
  utcOffset?: number;
}

/**
 * For a scheduled `handler`, returns a function that computes the default `holdAtLeast` of a call:
 * long enough that other instances skip this tick, and short enough to expire before the next.
 * Interval ticks have no other identity. A cron method needs it only when running alongside version
 * 0.1.0.
 */
export function createHoldAtLeastResolver(handler: object): (() => Promise<number>) | undefined {
  const cron: CronOptions | undefined = Reflect.getMetadata('SCHEDULE_CRON_OPTIONS', handler);
  // Measured from the call, not the last tick, so that a manual call's hold also ends before the
  // next.
  if (cron) return async () => Math.min((await getNextTickDelayMs(cron)) / 2, MAX_CRON_HOLD_MS);

  const interval: { timeout: number } | undefined = Reflect.getMetadata(
    'SCHEDULE_INTERVAL_OPTIONS',
    handler,
  );
  return interval && (async () => interval.timeout * 0.9);
}

async function getNextTickDelayMs({ cronTime, timeZone, utcOffset }: CronOptions): Promise<number> {
  if (typeof cronTime !== 'string') {
    const delayMs = cronTime.valueOf() - Date.now();
    return delayMs > 0 ? delayMs : Infinity;
  }
  // `cron` is a dependency of @nestjs/schedule, which uses it to compute ticks.
  const { CronTime } = await import('cron');
  const schedule = timeZone
    ? new CronTime(cronTime, timeZone)
    : new CronTime(cronTime, null, utcOffset);
  return Math.max(0, schedule.getTimeout());
}
