import { setTimeout as sleep } from 'node:timers/promises';
import type { TcpProxy } from '../../harness/redis/proxy.ts';
import { startTls } from '../../harness/redis/topologies.ts';
import {
  evictUnderCacheTraffic,
  STALL_MS,
  flushScripts,
  suspendFor,
  killWhile,
  rebootServer,
  restartFromSnapshot,
} from '../faults/server-faults.ts';
import { getAddress, type ChaosTopology } from './chaos-topology.ts';

/** One server, or a quorum of several. */
export async function startIndependentTopology(serverCount: number): Promise<ChaosTopology> {
  await using stack = new AsyncDisposableStack();
  const groups = await Promise.all(
    Array.from({ length: serverCount }, async () => stack.use(await startTls())),
  );
  const servers = groups.map(({ server }) => server);
  const tlsEndpoints = groups.map(({ options }) => options);
  const getOptions = (proxy: TcpProxy) => ({
    ...getAddress(proxy),
    tls: tlsEndpoints.find(({ port }) => port === proxy.target)?.tls,
  });
  const resources = stack.move();
  return {
    endpoints: servers,
    tlsEndpoints,
    createConnectionOptions: (proxies) =>
      serverCount === 1 ? { redis: getOptions(proxies[0]!) } : { quorum: proxies.map(getOptions) },
    listPrimaries: async () => servers,
    transientFaults: {
      'freeze servers': ({ random }) =>
        suspendFor(
          random.sampleItems(servers, random.nextInt(1, serverCount)),
          random.nextInt(200, 3000),
        ),
      'stall servers': () => suspendFor(servers, STALL_MS),
      'flush scripts': () => flushScripts(servers),
    },
    toleratedFaults: {
      'evict under cache traffic': (context) =>
        evictUnderCacheTraffic(context.random.pickItem(servers), context),
      ...(serverCount > 1 && {
        'freeze one server, then another': async ({ random }) => {
          for (const server of random.sampleItems(servers, 2)) {
            await suspendFor([server], 2500);
            await sleep(2000);
          }
        },
      }),
    },
    dataLossFaults: {
      restart: ({ random }) => random.pickItem(servers).restart(),
      'kill, restart later': ({ random }) =>
        killWhile(random.pickItem(servers), () => sleep(random.nextInt(200, 2500))),
      reboot: (context) => rebootServer(context.random.pickItem(servers), context),
      'restart from a snapshot': (context) =>
        restartFromSnapshot(context.random.pickItem(servers), context),
    },
    waitForRecovery: async () => {},
    [Symbol.asyncDispose]: () => resources.disposeAsync(),
  };
}
