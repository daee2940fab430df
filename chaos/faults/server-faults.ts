import { setTimeout as sleep } from 'node:timers/promises';
import { runCacheTraffic } from '../../harness/redis/cache-traffic.ts';
import type { RedisServer } from '../../harness/redis/server.ts';
import { REVOCABLE_KEYS } from '../worker/workload.ts';
import type { FaultContext } from './fault.ts';

/** Longer than the socket timeout, so that requests are resent, and shorter than `timeout`. */
export const STALL_MS = 1300;

export async function suspendWhile(servers: RedisServer[], action: () => Promise<unknown>) {
  for (const server of servers) server.suspendProcess();
  await action();
  for (const server of servers) server.resumeProcess();
}

export function suspendFor(servers: RedisServer[], durationMs: number) {
  return suspendWhile(servers, () => sleep(durationMs));
}

export async function killWhile(server: RedisServer, action: () => Promise<unknown>) {
  await server.kill();
  await action();
  await server.restart();
}

/**
 * Restarts `server` empty. The sockets of `targetWorker` stay half-open, while the other workers
 * reconnect immediately.
 */
export function rebootServer(server: RedisServer, { targetWorker }: FaultContext) {
  const ports = [server.port, server.extraPorts['tls-port']];
  for (const proxy of targetWorker.proxies)
    if (ports.includes(proxy.target)) proxy.makeConnectionsHalfOpen();
  return server.restart();
}

/** Restores locks that were released after the snapshot, and an older fencing counter. */
export async function restartFromSnapshot(server: RedisServer, { random }: FaultContext) {
  await server.client.save();
  await sleep(random.nextInt(100, 1500));
  await server.restart();
  await server.discardSnapshot();
}

export function flushScripts(servers: RedisServer[]) {
  return Promise.all(servers.map(({ client }) => client.script('FLUSH')));
}

export async function deleteRevocableKeys(primaries: RedisServer[]): Promise<void> {
  // On Cluster, a primary replies MOVED for keys outside its slots.
  await Promise.allSettled(
    primaries.flatMap(({ client }) => REVOCABLE_KEYS.map((key) => client.del(key))),
  );
}

/** Runs `server` as an LRU cache at `maxmemory`, for long enough to replace all of its contents. */
export async function evictUnderCacheTraffic(
  server: RedisServer,
  { random }: FaultContext,
): Promise<void> {
  const { client } = server;
  const maxMemory = Number(await server.getInfoField('used_memory')) + 12_000_000;
  const policy = random.pickItem(['volatile-lru', 'allkeys-lru']);
  await client.config('SET', 'maxmemory', maxMemory, 'maxmemory-policy', policy);
  await runCacheTraffic(server, 6000);
  await client.config('SET', 'maxmemory', 0, 'maxmemory-policy', 'noeviction');
  await client.del(await client.keys('cache:*'));
}
