import { expect } from '@jest/globals';
import { startIndependent } from '../../harness/redis/topologies.ts';
import { CronInstances } from '../support/cron.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { defineTopologyTest } from '../support/topology-fixture.ts';
import type { CronAppOptions } from './apps/cron.ts';

const CASES: Record<string, Partial<CronAppOptions>[]> = {
  'one instance is 1.3 s late': [{}, { lateMs: 1300 }],
  'clocks differ by more than the period': [{ skewMs: -1300 }, { skewMs: 1300 }],
  'the lock has a wait option': [{ wait: '10s' }, { wait: '10s' }],
};

for (const [condition, optionsList] of Object.entries(CASES)) {
  defineTopologyTest(`runs each tick once when ${condition}`, async (topology) => {
    const lock = { redis: (await topology.startServer()).url, restartGrace: 0 };
    await using instances = new CronInstances(optionsList.map((options) => ({ lock, ...options })));
    expect(await instances.countRuns(await instances.waitUntilReady())).toEqual([1, 1, 1]);
  });
}

defineTopologyTest('runs each tick once on a quorum', async (topology) => {
  const { servers } = await topology.use(startIndependent());
  const lock = { quorum: servers.map(({ url }) => url), restartGrace: 0 };
  await using instances = new CronInstances([{ lock }, { lock }, { lock }]);
  expect(await instances.countRuns(await instances.waitUntilReady())).toEqual([1, 1, 1]);
});

defineTopologyTest(
  'runs each tick once when Redis restarts without its data just after the job',
  async (topology) => {
    const redis = await topology.startServer();
    const lock = { redis: redis.url };
    await using instances = new CronInstances([{ lock }, { lock, skewMs: -700 }]);
    const firstTick = await instances.waitUntilReady();
    await waitUntil(() => instances.listReports(firstTick).length > 0);
    await waitUntil(async () => (await redis.client.keys('*finished*')).length > 0);

    await redis.restart();

    expect(await instances.countRuns(firstTick)).toEqual([1, 1, 1]);
  },
);
