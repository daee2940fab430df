import { Cluster, Redis } from 'ioredis';
import type { RedisTarget } from './lock-adapter.ts';

/** One client for each independent server. */
export function createClients(
  { kind, urls }: RedisTarget,
  isPipelined = false,
): [Redis, ...Redis[]] {
  const options = { enableAutoPipelining: isPipelined };
  // Some peers accept only the `Redis` type, but `Cluster` has every command that they send.
  if (kind === 'cluster') return [new Cluster(urls, options) as unknown as Redis];
  const [firstUrl, ...otherUrls] = urls;
  return [new Redis(firstUrl, options), ...otherUrls.map((url) => new Redis(url, options))];
}
