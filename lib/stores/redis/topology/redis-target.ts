import { inspect } from 'node:util';
import { type Cluster, type ClusterNode, Redis, type RedisOptions } from 'ioredis';
import { formatAddress } from '../connection/raw-client.ts';
import type { ClusterTarget } from './cluster-topology.ts';
import { normalizeUrl, validateAddress, validateOptionsObject } from './target-validation.ts';

/**
 * A `redis://` or `rediss://` URL, ioredis options, or a client. A client is only read for its
 * settings: the library opens connections of its own, and never closes or reconfigures yours.
 */
export type RedisTarget = string | RedisOptions | Redis | Cluster;

/** `keyPrefix` is the client's own. */
export type ParsedRedisTarget = { keyPrefix: string } & (
  { server: RedisOptions } | { cluster: ClusterTarget }
);

/** Parses and validates the option `optionName`, without connecting. */
export function parseRedisTarget(optionName: string, target: RedisTarget): ParsedRedisTarget {
  if (typeof target === 'string')
    return parseServerTarget(optionName, resolveOptions(normalizeUrl(optionName, target)));
  if (typeof target !== 'object' || target === null || Array.isArray(target)) {
    const description = Array.isArray(target) ? 'a list' : inspect(target);
    throw new TypeError(
      `${optionName}: ${description} is not a server. Write a URL like 'redis://host:6379', ioredis options, or a client.`,
    );
  }
  if ('isCluster' in target) {
    return target.isCluster
      ? parseClusterTarget(optionName, target as Cluster)
      : parseServerTarget(optionName, (target as Redis).options);
  }
  if ('duplicate' in target) {
    throw new TypeError(
      `${optionName}: this is not an ioredis client. Write the URL itself, like 'redis://host:6379'.`,
    );
  }
  const options = resolveOptions(target);
  validateOptionsObject(optionName, target, options);
  return parseServerTarget(optionName, options);
}

/** Returns the address of the server, or of a Cluster's first seed. */
export function formatTargetAddress(target: ParsedRedisTarget): string {
  return formatAddress('server' in target ? target.server : target.cluster.seeds[0]!);
}

/** Has ioredis parse an address in any of its forms, and apply its defaults. */
function resolveOptions(
  address: ClusterNode | RedisOptions,
  defaults?: RedisOptions,
): RedisOptions {
  const firstArgument = typeof address === 'object' ? { ...address, lazyConnect: true } : address;
  return new Redis(firstArgument as string, { ...defaults, lazyConnect: true }).options;
}

function parseServerTarget(optionName: string, server: RedisOptions): ParsedRedisTarget {
  validateAddress(optionName, server);
  return { keyPrefix: server.keyPrefix ?? '', server };
}

function parseClusterTarget(optionName: string, client: Cluster): ParsedRedisTarget {
  const { redisOptions, natMap, keyPrefix } = client.options;
  // ioredis has no public way to read the nodes that a Cluster was given.
  const { startupNodes } = client as unknown as { startupNodes: ClusterNode[] };
  const seeds = startupNodes.map((node) => {
    if (typeof node !== 'object')
      return resolveOptions(normalizeUrl(optionName, String(node)), redisOptions);
    const seed = resolveOptions({ host: '127.0.0.1', ...node }, redisOptions);
    validateOptionsObject(optionName, node, seed);
    return seed;
  });
  for (const seed of seeds) validateAddress(optionName, seed);
  if (seeds.length === 0)
    throw new TypeError('redis: the Cluster has no startup nodes. Configure at least one.');
  return {
    keyPrefix: keyPrefix ?? redisOptions?.keyPrefix ?? '',
    cluster: { seeds, nodeOptions: seeds[0]!, natMap },
  };
}
