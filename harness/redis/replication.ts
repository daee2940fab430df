import { waitUntil } from '../wait-until.ts';
import { type Starter, startGroup } from './group.ts';
import type { RedisServer, RedisServerOptions } from './server.ts';

export interface ReplicationOptions extends RedisServerOptions {
  replicas?: number;
  /** Replicates through one proxy per replica, so that replication can be interrupted or delayed. */
  proxied?: boolean;
}

/**
 * Resolves once `replicaCount` replicas acknowledge a write. `INFO` reports a replica as online up
 * to a second earlier. On Cluster, `key` must hash to a slot of `primary`.
 */
export async function waitForReplication(
  primary: RedisServer,
  replicaCount: number,
  key = 'harness:probe',
) {
  await waitUntil(async () => {
    await primary.client.multi().set(key, '').del(key).exec();
    return (await primary.client.wait(replicaCount, 50)) >= replicaCount;
  });
}

export async function buildReplicated(start: Starter, options: ReplicationOptions) {
  const { replicas: replicaCount = 1, proxied = false, ...serverOptions } = options;
  const { password } = serverOptions;
  const config = [
    ...(serverOptions.config ?? []),
    ...(password ? [`masterauth ${JSON.stringify(password)}`] : []),
  ];
  const primary = await start.startServer({ ...serverOptions, config });
  const proxies = await Promise.all(
    Array.from({ length: proxied ? replicaCount : 0 }, () => start.proxy(primary.port)),
  );
  const replicas = await Promise.all(
    Array.from({ length: replicaCount }, (_, i) => {
      const { host, port } = proxies[i] ?? primary;
      return start.startServer({
        ...serverOptions,
        config: [...config, `replicaof ${host} ${port}`],
      });
    }),
  );
  await waitForReplication(primary, replicaCount);
  return { primary, replicas, proxies };
}

/** Starts a primary and its replicas, with no automatic failover. */
export function startReplicated(options: ReplicationOptions = {}) {
  return startGroup((start) => buildReplicated(start, options));
}

export type ReplicatedGroup = Awaited<ReturnType<typeof startReplicated>>;
