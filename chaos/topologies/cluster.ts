import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster } from '../../harness/redis/cluster.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import type { FaultContext } from '../faults/fault.ts';
import {
  flushScripts,
  suspendFor,
  suspendWhile,
  killWhile,
  rebootServer,
} from '../faults/server-faults.ts';
import { CONTENDED_KEYS, LONG_HOLD_KEYS } from '../worker/workload.ts';
import { getAddress, createNatMap, type ChaosTopology } from './chaos-topology.ts';

export async function startClusterTopology(): Promise<ChaosTopology> {
  const group = await startCluster({ replicas: 1 });

  const pickContendedShard = async ({ random }: FaultContext) => {
    const key = random.pickItem(CONTENDED_KEYS);
    const { primary, replicas } = await group.findShard(key);
    const replica = replicas[0]!;
    group.observerNode = group.servers.find((server) => server !== primary && server !== replica)!;
    const waitForFailover = () =>
      waitUntil(async () => (await group.findShard(key)).primary === replica);
    return { primary, replica, waitForFailover };
  };

  return {
    endpoints: group.servers,
    createConnectionOptions: (proxies) => ({
      cluster: proxies.map(getAddress),
      natMap: createNatMap(proxies),
    }),
    listPrimaries: () => group.listPrimaries(),
    transientFaults: {
      'move slots': async ({ random }) => {
        for (const key of random.sampleItems(CONTENDED_KEYS, 3)) {
          await group.moveSlot(key, () => sleep(random.nextInt(0, 100)));
        }
      },
      'stall primary': async (context) =>
        suspendFor([(await pickContendedShard(context)).primary], context.random.nextInt(100, 600)),
      'freeze replica': async (context) =>
        suspendFor(
          [(await pickContendedShard(context)).replica],
          context.random.nextInt(200, 3000),
        ),
      'restart replica': async (context) => (await pickContendedShard(context)).replica.restart(),
      'flush scripts': () => flushScripts(group.servers),
    },
    toleratedFaults: {
      'migrate a slot slowly': ({ random }) => {
        const pausesMs = [2500, 2500];
        return group.moveSlot(random.pickItem(LONG_HOLD_KEYS), () => sleep(pausesMs.pop() ?? 0));
      },
    },
    dataLossFaults: {
      'kill primary': async (context) => {
        const { primary, waitForFailover } = await pickContendedShard(context);
        await killWhile(primary, waitForFailover);
      },
      'freeze primary until replaced': async (context) => {
        const { primary, waitForFailover } = await pickContendedShard(context);
        await suspendWhile([primary], waitForFailover);
      },
      // The primary restarts before failure detection, so its replica syncs the empty data set.
      'reboot primary': async (context) =>
        rebootServer((await pickContendedShard(context)).primary, context),
      'manual failover': ({ random }) => group.failover(random.pickItem(CONTENDED_KEYS)),
      'forced failover': ({ random }) => group.failover(random.pickItem(CONTENDED_KEYS), 'FORCE'),
    },
    waitForRecovery: () => group.waitUntilStable(),
    [Symbol.asyncDispose]: () => group.stop(),
  };
}
