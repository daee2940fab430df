import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Redis } from 'ioredis';
import { terminate } from '../../harness/child-process.ts';
import { RedisServer } from '../../harness/redis/server.ts';
import { startCluster, startIndependent, startReplicated } from '../../harness/redis/topologies.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import type { RedisTarget } from '../adapters/lock-adapter.ts';
import { getMedian } from '../statistics.ts';

export type TopologyName = 'single' | 'delayed' | 'quorum' | 'cluster' | 'replicated';

export interface Topology {
  target: RedisTarget;
  /** The primaries, connected to without the proxy. */
  servers: RedisServer[];
  /** The median round-trip time through the delay proxy. */
  roundTripMs?: number;
}

/** Enough uptime for the library to treat a server as past the default restart grace. */
const MIN_UPTIME_SECONDS = 5;

/** Starts each topology lazily, on first use. */
export class TopologyPool {
  readonly #stack = new AsyncDisposableStack();
  readonly #topologies = new Map<TopologyName, Promise<Topology>>();

  get(name: TopologyName): Promise<Topology> {
    return this.#topologies.getOrInsertComputed(name, () => this.#start(name));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#stack.disposeAsync();
  }

  async #start(name: TopologyName): Promise<Topology> {
    switch (name) {
      case 'single':
        return createTopology('single', [this.#stack.use(await RedisServer.start())]);
      case 'quorum':
        return createTopology('quorum', this.#stack.use(await startIndependent(3)).servers);
      case 'cluster':
        // A long node timeout prevents a CPU-starved node from being marked as failed.
        return createTopology(
          'cluster',
          this.#stack.use(await startCluster({ nodeTimeoutMs: 15_000 })).servers,
        );
      case 'replicated':
        return createTopology('single', [this.#stack.use(await startReplicated()).primary]);
      case 'delayed':
        return this.#startDelayProxy(await this.get('single'));
    }
  }

  async #startDelayProxy({ servers }: Topology): Promise<Topology> {
    const proxy = fork(new URL('delay-proxy.ts', import.meta.url), [String(servers[0]!.port)]);
    this.#stack.defer(() => terminate(proxy));
    const [url] = (await once(proxy, 'message')) as [string];
    return {
      target: { kind: 'single', urls: [url] },
      servers,
      roundTripMs: await measureRoundTrip(url),
    };
  }
}

export async function waitForRestartGrace({ servers }: Topology): Promise<void> {
  for (const server of servers) {
    await waitUntil(
      async () => Number(await server.getInfoField('uptime_in_seconds')) >= MIN_UPTIME_SECONDS,
    );
  }
}

function createTopology(kind: RedisTarget['kind'], servers: RedisServer[]): Topology {
  return { target: { kind, urls: servers.map(({ url }) => url) as RedisTarget['urls'] }, servers };
}

async function measureRoundTrip(url: string): Promise<number> {
  const redis = new Redis(url);
  const samplesMs: number[] = [];
  while (samplesMs.length < 200) {
    const sentAt = performance.now();
    await redis.ping();
    samplesMs.push(performance.now() - sentAt);
  }
  redis.disconnect();
  return getMedian(samplesMs);
}
