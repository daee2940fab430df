import {
  SHORT_TIMEOUTS,
  REAL_DEMOTION_DELAY,
  startSentinel,
} from '../../harness/redis/sentinel.ts';
import {
  evictUnderCacheTraffic,
  flushScripts,
  suspendFor,
  suspendWhile,
  killWhile,
  rebootServer,
} from '../faults/server-faults.ts';
import { getAddress, createNatMap, type ChaosTopology } from './chaos-topology.ts';

export async function startSentinelTopology(): Promise<ChaosTopology> {
  const group = await startSentinel({ downAfterMs: 1500 });
  const { servers, sentinels } = group;
  const findReplica = async () => {
    const primary = await group.findPrimary();
    return servers.find((server) => server !== primary)!;
  };
  return {
    endpoints: [...sentinels, ...servers],
    createConnectionOptions: (proxies) => ({
      redis: {
        name: group.options.name,
        sentinels: proxies.slice(0, sentinels.length).map(getAddress),
        natMap: createNatMap(proxies),
      },
    }),
    listPrimaries: async () => [await group.findPrimary()],
    transientFaults: {
      'stall primary': async ({ random }) =>
        suspendFor([await group.findPrimary()], random.nextInt(100, 600)),
      'freeze replica': async ({ random }) =>
        suspendFor([await findReplica()], random.nextInt(200, 3000)),
      'restart replica': async () => (await findReplica()).restart(),
      'freeze sentinel': ({ random }) =>
        suspendFor([random.pickItem(sentinels)], random.nextInt(200, 3000)),
      'flush scripts': () => flushScripts(servers),
    },
    toleratedFaults: {
      'evict under cache traffic': async (context) =>
        evictUnderCacheTraffic(await group.findPrimary(), context),
    },
    dataLossFaults: {
      'kill primary': async () => {
        const primary = await group.findPrimary();
        await killWhile(primary, () => group.waitForNewPrimary(primary));
      },
      'freeze primary until replaced': async () => {
        const primary = await group.findPrimary();
        await suspendWhile([primary], () => group.waitForNewPrimary(primary));
      },
      // The primary restarts before Sentinel detects it, so its replica syncs the empty data set.
      'reboot primary': async (context) => rebootServer(await group.findPrimary(), context),
      // Split brain: two primaries for as long as in production, which exceeds `restartGrace`.
      // `targetWorker` misses the failover event, as when a firewall drops its idle connections.
      'forced failover': async ({ targetWorker }) => {
        for (const proxy of targetWorker.proxies.slice(0, sentinels.length))
          proxy.makeConnectionsHalfOpen();
        await group.setTimers(REAL_DEMOTION_DELAY);
        await group.failover();
        await group.waitUntilStable();
        await group.setTimers(SHORT_TIMEOUTS);
      },
    },
    waitForRecovery: () => group.waitUntilStable(),
    [Symbol.asyncDispose]: () => group.stop(),
  };
}
