import { setTimeout as sleep } from 'node:timers/promises';
import type { Direction } from '../../harness/redis/proxy-connection.ts';
import type { TcpProxy } from '../../harness/redis/proxy.ts';
import type { FaultContext, FaultsByName } from './fault.ts';

/** Too brief to prevent a holder from restoring its lock, so they may coincide with a data loss. */
export const BRIEF_FAULTS: FaultsByName = {
  'kill worker': ({ targetWorker }) => targetWorker.killAndReplace(),
  'stall worker': async ({ targetWorker, random }) => {
    await sleep(random.nextInt(0, 1000));
    await targetWorker.suspendFor(random.nextInt(50, 400));
  },
  'delay links': ({ targetWorker, random }) => {
    const [delayMs, direction] = [random.nextInt(2, 30), random.pickItem(DIRECTIONS)];
    return applyProxyFault(targetWorker.proxies, random.nextInt(500, 2000), (proxy) =>
      proxy.setDelay(delayMs, direction),
    );
  },
  'cut connections': async ({ targetWorker, random }) => {
    for (let remainingCount = random.nextInt(1, 3); remainingCount > 0; remainingCount--) {
      await sleep(random.nextInt(0, 200));
      for (const proxy of targetWorker.proxies) proxy.closeConnections();
    }
  },
  'lose replies': async ({ targetWorker, random }) => {
    for (const proxy of targetWorker.proxies) proxy.dropTraffic('replies');
    await sleep(random.nextInt(20, 200));
    await applyProxyFault(targetWorker.proxies, 0, (proxy) => proxy.closeConnections());
  },
};

/** Long enough for leases to expire. Within the guarantee only while Redis retains its data. */
export const LONG_FAULTS: FaultsByName = {
  'freeze worker': ({ targetWorker, random }) => targetWorker.suspendFor(random.nextInt(500, 3000)),
  'block a callback': ({ targetWorker }) => targetWorker.sendCommand('block'),
  'partition worker': (context) => {
    const direction = context.random.pickItem(DIRECTIONS);
    return applyProxyFault(sampleProxies(context), context.random.nextInt(500, 3000), (proxy) =>
      proxy.pauseTraffic(direction),
    );
  },
  'refuse worker': (context) =>
    applyProxyFault(sampleProxies(context), context.random.nextInt(300, 2500), (proxy) =>
      proxy.refuseConnections(),
    ),
  'slow links': (context) => {
    const [delayMs, direction] = [
      context.random.nextInt(100, 600),
      context.random.pickItem(DIRECTIONS),
    ];
    return applyProxyFault(sampleProxies(context), 2000, (proxy) =>
      proxy.setDelay(delayMs, direction),
    );
  },
  'deliver stale requests': async ({ targetWorker, random }) => {
    const connections = targetWorker.proxies.flatMap((proxy) => proxy.connections);
    for (const connection of connections) connection.pauseTraffic('requests');
    await sleep(random.nextInt(30, 300));
    for (const connection of connections) connection.closeClientSocket();
    await sleep(random.nextInt(100, 2500));
    for (const connection of connections) connection.flushTraffic();
  },
  'silence subscribers': async ({ targetWorker, random }) => {
    const connections = targetWorker.proxies.flatMap(({ connections }) =>
      connections.filter((connection) => connection.isSubscriber),
    );
    for (const connection of connections) connection.pauseTraffic('replies');
    await sleep(random.nextInt(500, 2500));
    for (const connection of connections) connection.flushTraffic();
  },
};

const LONG_DISCONNECT_MS = 8000;

/**
 * These disconnect a holder for longer than `restartGrace`. Combined with a data loss, they break
 * mutual exclusion for any Redis lock.
 */
export const LONG_DISCONNECT_FAULTS: FaultsByName = {
  'freeze worker past the grace': ({ targetWorker }) => targetWorker.suspendFor(LONG_DISCONNECT_MS),
  'partition worker past the grace': ({ targetWorker }) =>
    applyProxyFault(targetWorker.proxies, LONG_DISCONNECT_MS, (proxy) => proxy.blackholeTraffic()),
};

const DIRECTIONS: Direction[] = ['requests', 'replies', 'both'];

function sampleProxies({ targetWorker: { proxies }, random }: FaultContext): TcpProxy[] {
  return random.nextBoolean(50)
    ? proxies
    : random.sampleItems(proxies, random.nextInt(1, proxies.length));
}

async function applyProxyFault(
  proxies: TcpProxy[],
  durationMs: number,
  applyFault: (proxy: TcpProxy) => void,
) {
  for (const proxy of proxies) applyFault(proxy);
  await sleep(durationMs);
  await Promise.all(proxies.map((proxy) => proxy.clearFaults()));
}
