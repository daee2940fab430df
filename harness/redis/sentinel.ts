import { waitUntil } from '../wait-until.ts';
import { startGroup } from './group.ts';
import { buildReplicated, waitForReplication } from './replication.ts';
import type { RedisServer, RedisServerOptions } from './server.ts';

const PRIMARY_NAME = 'locks';

/** An old primary is demoted after four publish periods: 0.8 s with these values, 8 s by default. */
export const SHORT_TIMEOUTS = {
  'PUBLISH-PERIOD': 200,
  'INFO-PERIOD': 500,
  'PING-PERIOD': 200,
  'ASK-PERIOD': 200,
  'TILT-PERIOD': 1000,
};
export const REAL_DEMOTION_DELAY = { 'PUBLISH-PERIOD': 2000 };

export interface SentinelOptions extends Omit<RedisServerOptions, 'password'> {
  replicas?: number;
  /** How long a primary may be unresponsive before the sentinels start a failover. */
  downAfterMs?: number;
}

export class SentinelGroup {
  /** The initial primary, followed by its replicas. */
  readonly servers: RedisServer[];
  readonly sentinels: RedisServer[];

  constructor(servers: RedisServer[], sentinels: RedisServer[]) {
    this.servers = servers;
    this.sentinels = sentinels;
  }

  /** The ioredis connection options. */
  get options() {
    return {
      name: PRIMARY_NAME,
      sentinels: this.sentinels.map(({ host, port }) => ({ host, port })),
    };
  }

  /** Resolves with the primary once all sentinels report the same address. */
  findPrimary(): Promise<RedisServer> {
    return waitUntil(async () => {
      const addresses = await this.#queryAllSentinels<string[]>('GET-MASTER-ADDR-BY-NAME');
      return this.servers.find(({ port }) =>
        addresses.every((address) => address[1] === String(port)),
      );
    });
  }

  /** Resolves with the successor of `oldPrimary`, which the caller has killed or suspended. */
  waitForNewPrimary(oldPrimary: RedisServer): Promise<RedisServer> {
    return waitUntil(async () => {
      const primary = await this.findPrimary();
      return primary !== oldPrimary && primary;
    });
  }

  /** `SENTINEL FAILOVER`. The old primary accepts writes until the sentinels demote it. */
  async failover(): Promise<RedisServer> {
    const oldPrimary = await this.findPrimary();
    await waitUntil(() => this.sentinels[0]!.client.call('SENTINEL', 'FAILOVER', PRIMARY_NAME));
    return this.waitForNewPrimary(oldPrimary);
  }

  /** Resolves once every server replicates and every sentinel sees all the others as healthy. */
  async waitUntilStable(): Promise<void> {
    await waitForReplication(await this.findPrimary(), this.servers.length - 1);
    const hasHealthyPeers = async (command: string, role: string, count: number) => {
      const views = await this.#queryAllSentinels<string[][]>(command);
      const isUp = (peer: string[]) =>
        peer[peer.indexOf('flags') + 1] === role && !peer.includes('err');
      return views.every((peers) => peers.filter(isUp).length === count);
    };
    await waitUntil(() => hasHealthyPeers('SENTINELS', 'sentinel', this.sentinels.length - 1));
    await waitUntil(() => hasHealthyPeers('REPLICAS', 'slave', this.servers.length - 1));
  }

  /** Sets Sentinel's internal timers, in milliseconds. A group starts with `SHORT_TIMEOUTS`. */
  async setTimers(timers: Record<string, number>): Promise<void> {
    const settings = Object.entries(timers).flat();
    await Promise.all(
      this.sentinels.map(({ client }) => client.call('SENTINEL', 'DEBUG', ...settings)),
    );
  }

  #queryAllSentinels<Reply>(command: string): Promise<Reply[]> {
    return Promise.all(
      this.sentinels.map(
        ({ client }) => client.call('SENTINEL', command, PRIMARY_NAME) as Promise<Reply>,
      ),
    );
  }
}

/** A primary, its replicas and three sentinels. */
export function startSentinel({ downAfterMs = 1000, ...options }: SentinelOptions = {}) {
  return startGroup(async (start) => {
    const { primary, replicas } = await buildReplicated(start, options);
    const sentinels = await start.servers(3, {
      args: ['--sentinel'],
      config: [
        `sentinel monitor ${PRIMARY_NAME} ${primary.host} ${primary.port} 2`,
        `sentinel down-after-milliseconds ${PRIMARY_NAME} ${downAfterMs}`,
        `sentinel failover-timeout ${PRIMARY_NAME} 2000`,
      ],
    });
    const group = new SentinelGroup([primary, ...replicas], sentinels);
    await group.setTimers(SHORT_TIMEOUTS);
    await group.waitUntilStable();
    return group;
  });
}

export type Sentinel = Awaited<ReturnType<typeof startSentinel>>;
