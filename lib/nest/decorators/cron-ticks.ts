import { AsyncLocalStorage } from 'node:async_hooks';
import type { CronJob } from 'cron';
import type { Tick } from '../../core/tick-coordinator.ts';
import type { WrapperFactory } from '../method-wrapping.ts';

/** The current tick while a cron job's timer calls its method. Undefined in a manual call. */
export const tickStorage: AsyncLocalStorage<Tick | undefined> = new AsyncLocalStorage();

/** Wraps `SchedulerRegistry.addCronJob`, which registers every cron job of `@nestjs/schedule`. */
export const trackTicksOfAddedJobs: WrapperFactory = (addCronJob) =>
  function (this: object, name: string, job: CronJob): unknown {
    trackTicks(job);
    return addCronJob.call(this, name, job);
  };

function trackTicks(job: CronJob): void {
  const fireOnTick = job.fireOnTick.bind(job);
  let previousExecution = job.lastExecution;
  job.fireOnTick = () => {
    // Only the job's timer sets lastExecution. After a missed deadline, it fires twice in a row.
    const isTick = job.lastExecution !== previousExecution;
    void Promise.resolve().then(() => (previousExecution = job.lastExecution));
    return tickStorage.run(isTick ? createTick(job) : undefined, fireOnTick);
  };
}

/** A tick's ID contains the time of the next tick, which `cronTime` provides directly. */
function createTick({ cronTime }: CronJob): Tick {
  const { source, realDate } = cronTime;
  if (realDate) return { id: String(source.valueOf()), nextTickDelayMs: 0, wonMarkers: new Set() };
  const nextTickAt = cronTime.sendAt().toMillis();
  const nextTickDelayMs = Math.max(1, nextTickAt - Date.now());
  return { id: `${String(source)}:${nextTickAt}`, nextTickDelayMs, wonMarkers: new Set() };
}
