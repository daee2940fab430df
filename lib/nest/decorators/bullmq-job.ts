import { getRetryDelayMs } from '../transport/retry-delay.ts';

/** A BullMQ job that a worker is processing. Typed structurally, because BullMQ is optional. */
interface ActiveJob {
  token: string;
  moveToDelayed(timestamp: number, token: string): Promise<void>;
}

export function isActiveJob(value: unknown): value is ActiveJob {
  const job = value as Partial<ActiveJob> | null | undefined;
  return typeof job?.moveToDelayed === 'function' && typeof job.token === 'string';
}

/** Moves `job` to its queue's delayed set, without consuming an attempt. */
export async function delayJob(job: ActiveJob): Promise<never> {
  await job.moveToDelayed(Date.now() + getRetryDelayMs(), job.token);
  // The worker recognizes this error name, and neither completes nor fails the job.
  throw Object.assign(new Error('The job was delayed because its lock is held.'), {
    name: 'DelayedError',
  });
}
