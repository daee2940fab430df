import { describe, expect, it } from '@jest/globals';
import { Cron, Interval, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { DistributedLock, type LockOptions, LockService } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();
const YEARLY = '0 0 1 1 *';

describe('a manual call of a scheduled method', () => {
  async function startJobs() {
    class Jobs {
      readonly runs: string[] = [];

      @Cron('* * * * * *', { name: 'job' })
      @DistributedLock({ key: 'job' })
      async run(barrier?: Barrier): Promise<void> {
        this.runs.push(barrier ? 'manual' : 'tick');
        await barrier?.wait();
      }
    }
    const app = await fixture.startApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
    const jobs = app.get(Jobs);
    // The first tick has run, and its key is retained.
    await waitUntil(async () => (await fixture.redis.client.keys('*finished*')).length);
    return { app, jobs };
  }

  it('runs immediately after a tick, also through the SchedulerRegistry', async () => {
    const { app, jobs } = await startJobs();
    const barrier = new Barrier();
    barrier.open();
    await jobs.run(barrier);
    await app.get(SchedulerRegistry).getCronJob('job').fireOnTick();
    await waitUntil(() => jobs.runs.length === 3, { timeoutMs: 400 });
    expect([jobs.runs, fixture.logs.warn]).toEqual([['tick', 'manual', 'tick'], []]);
  });

  it('delays, but does not skip, a tick that fires while it runs', async () => {
    const { app, jobs } = await startJobs();
    const barrier = new Barrier();
    const manualRun = jobs.run(barrier);
    await waitUntil(async () => (await app.get(LockService).inspect('job'))?.waiting === 1);
    barrier.open();
    await manualRun;
    await waitUntil(() => jobs.runs.length === 3);
    expect(fixture.logs.warn).toEqual([]);
  });
});

it('skips no interval tick when the round-trip time to Redis is 150 ms', async () => {
  const outcomes: string[] = [];
  class Jobs {
    @Interval(1000)
    @DistributedLock({ key: 'poll', onHeld: () => outcomes.push('skipped') })
    async poll(): Promise<void> {
      outcomes.push('ran');
    }
  }
  const proxy = await fixture.startProxy();
  const app = await fixture.startApp({
    imports: [ScheduleModule.forRoot()],
    providers: [Jobs],
    lock: { redis: proxy.url },
  });
  await app.get(LockService).ping();
  proxy.setDelay(75);
  await waitUntil(() => outcomes.length === 4);
  expect(outcomes).toEqual(['ran', 'ran', 'ran', 'ran']);
});

it('runs an interval job once per period across multiple instances', async () => {
  let skipCount = 0;
  let runCount = 0;
  class Jobs {
    @Interval(200)
    @DistributedLock({ key: 'poll', onHeld: () => skipCount++ })
    async poll(): Promise<void> {
      runCount++;
    }
  }
  const startedAt = performance.now();
  for (let i = 0; i < 3; i++) {
    await fixture.startApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
  }
  await waitUntil(() => runCount >= 5 && skipCount > 0);
  expect(runCount).toBeLessThanOrEqual((performance.now() - startedAt) / 180 + 1);
});

describe('the key retention time after a run', () => {
  /**
   * The retention time is between `remainingTtlMs` and `remainingTtlMs + elapsedMs`, regardless of
   * machine speed.
   */
  async function measureManualCall(schedule: MethodDecorator, options?: LockOptions) {
    class Jobs {
      @schedule
      @DistributedLock({ key: 'job', ...options })
      async run(): Promise<void> {}
    }
    const jobs = (await fixture.startApp({ providers: [Jobs] })).get(Jobs);
    const calledAt = Date.now();
    await jobs.run();
    const remainingTtlMs = Math.max(0, await fixture.redis.client.pttl('job'));
    return { calledAt, remainingTtlMs, elapsedMs: Date.now() - calledAt };
  }

  /** Allows for rounding, and for differences between the Node and Redis clocks. */
  const TOLERANCE_MS = 50;

  it.each<[string, MethodDecorator, LockOptions, number]>([
    ['at most 30 s for a cron job', Cron(YEARLY), {}, 30_000],
    ['30 s for a cron job that runs once', Cron(new Date(0)), {}, 30_000],
    ['90% of an interval, even if that exceeds ttl', Interval(100_000), { ttl: '10s' }, 90_000],
    ['at most holdAtMost', Cron(YEARLY), { holdAtMost: '5s' }, 5000],
    ['equal to holdAtLeast', Cron(YEARLY), { holdAtLeast: '1m' }, 60_000],
    ['zero with holdAtLeast: 0', Interval(100_000), { holdAtLeast: 0 }, 0],
  ])('is %s', async (_name, schedule, options, holdMs) => {
    const { remainingTtlMs, elapsedMs } = await measureManualCall(schedule, options);
    expect(remainingTtlMs).toBeLessThanOrEqual(holdMs + TOLERANCE_MS);
    expect(remainingTtlMs + elapsedMs).toBeGreaterThanOrEqual(holdMs - TOLERANCE_MS);
  });

  it.each([{ timeZone: 'Asia/Kathmandu' }, { utcOffset: 345 }])(
    'is half the time to the next tick after a manual call, in %j',
    async (timeZoneOptions) => {
      const tickAt = Math.ceil(Date.now() / 1000) * 1000 + 20_000;
      const { second, minute, hour } =
        Temporal.Instant.fromEpochMilliseconds(tickAt).toZonedDateTimeISO('+05:45');
      const dailySchedule = Cron(`${second} ${minute} ${hour} * * *`, timeZoneOptions);
      const { calledAt, remainingTtlMs, elapsedMs } = await measureManualCall(dailySchedule);
      expect(remainingTtlMs).toBeLessThanOrEqual((tickAt - calledAt) / 2 + TOLERANCE_MS);
      expect(remainingTtlMs + 2 * elapsedMs).toBeGreaterThanOrEqual(
        (tickAt - calledAt) / 2 - TOLERANCE_MS,
      );
    },
  );
});

it("emits a held event with the job's key for a tick that another instance ran", async () => {
  class Jobs {
    @Cron('* * * * * *')
    @DistributedLock({ key: 'job' })
    async run(): Promise<void> {}
  }
  const events = new Set<string>();
  for (let i = 0; i < 2; i++) {
    const app = await fixture.startApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
    app.get(LockService).events$.subscribe(({ type, key }) => events.add(`${type} ${String(key)}`));
  }
  await waitUntil(() => events.size >= 3);
  expect(events).toEqual(new Set(['acquired job', 'released job', 'held job']));
});
