import { expect } from '@jest/globals';
import { runCacheTraffic } from '../../harness/redis/cache-traffic.ts';
import { RELAXED_TIMEOUT_OPTIONS, defineTopologyTest } from '../support/topology-fixture.ts';

for (const [policy, readCount, aclRule] of [
  ['volatile-lru', 0, '+restore'],
  ['allkeys-lru', 0, '+restore'],
  ['volatile-lfu', 300, '+restore'],
  ['allkeys-lfu', 2, '-restore'],
] as const) {
  defineTopologyTest(
    `keeps held locks under ${policy} with ${aclRule}, beside a full cache`,
    async (fixture) => {
      const server = await fixture.startServer({
        config: [
          'maxmemory 20mb',
          `maxmemory-policy ${policy}`,
          `user default on nopass ~* &* +@all ${aclRule}`,
        ],
      });
      const locks = await fixture.startReadyApp({ redis: server.url, ...RELAXED_TIMEOUT_OPTIONS });
      const leases = await Promise.all(
        Array.from({ length: 20 }, (_, i) => locks.acquire(`k${i}`)),
      );
      await runCacheTraffic(server, 5000, readCount);
      for (const key of ['sole', 'shared', 'shared'])
        leases.push(await locks.acquire(key, { mode: 'read' }));
      await runCacheTraffic(server, 4000, readCount);

      expect(Number(await server.getInfoField('evicted_keys'))).toBeGreaterThan(500);
      expect(await Promise.all(leases.map((lease) => lease.release()))).not.toContain(false);
    },
  );
}
