import calculateSlot from 'cluster-key-slot';
import { waitUntil } from '../wait-until.ts';
import { startGroup } from './group.ts';
import { waitForReplication } from './replication.ts';
import type { RedisServer, RedisServerOptions } from './server.ts';

const SLOT_COUNT = 16_384;

type Address = [host: string, port: number];
type SlotRange = [first: number, last: number, primary: Address, ...replicas: Address[]];

export interface ClusterOptions extends Pick<RedisServerOptions, 'args' | 'config'> {
  primaries?: number;
  /** Replicas for each primary. */
  replicas?: number;
  /** How long a primary may be unresponsive before its replica is promoted. */
  nodeTimeoutMs?: number;
}

export class ClusterGroup {
  /** The initial primaries, followed by their replicas. */
  readonly servers: RedisServer[];
  /** The node that receives `CLUSTER SLOTS` queries. Assign another node before suspending it. */
  observerNode: RedisServer;

  readonly #replicasPerPrimary: number;

  constructor(servers: RedisServer[], replicasPerPrimary: number) {
    this.servers = servers;
    this.observerNode = servers[0]!;
    this.#replicasPerPrimary = replicasPerPrimary;
  }

  /** For `new Cluster(nodes)`. */
  get nodes() {
    return this.servers.map(({ host, port }) => ({ host, port }));
  }

  async listPrimaries(): Promise<RedisServer[]> {
    return [
      ...new Set(
        (await this.#getSlotRanges()).map(([, , primary]) => this.#getServerByAddress(primary)),
      ),
    ];
  }

  /** Returns the primary and replicas that serve a key or a slot number. */
  async findShard(
    key: string | number,
  ): Promise<{ primary: RedisServer; replicas: RedisServer[] }> {
    const slot = toSlot(key);
    const [, , primary, ...replicas] = (await this.#getSlotRanges()).find(
      ([first, last]) => first <= slot && slot <= last,
    )!;
    return {
      primary: this.#getServerByAddress(primary),
      replicas: replicas.map((replica) => this.#getServerByAddress(replica)),
    };
  }

  /** Promotes a replica of the key's primary. `TAKEOVER` skips the election, and can lose writes. */
  async failover(key: string | number, mode?: 'FORCE' | 'TAKEOVER'): Promise<RedisServer> {
    const replica = await waitUntil(async () => (await this.findShard(key)).replicas[0]);
    await replica.client.call('CLUSTER', 'FAILOVER', ...(mode ? [mode] : []));
    await waitUntil(async () => (await this.findShard(key)).primary === replica);
    return replica;
  }

  /**
   * Moves a key's slot to another primary, as `redis-cli --cluster reshard` does. `onMigrationStep`
   * runs while the slot is migrating: before the first key moves, and after each key.
   */
  async moveSlot(
    key: string | number,
    onMigrationStep?: () => Promise<unknown>,
  ): Promise<RedisServer> {
    const slot = toSlot(key);
    const { primary: from } = await this.findShard(slot);
    const primaries = await this.listPrimaries();
    const to = primaries[(primaries.indexOf(from) + 1) % primaries.length]!;
    const [fromId, toId] = await Promise.all([getNodeId(from), getNodeId(to)]);

    await to.client.cluster('SETSLOT', slot, 'IMPORTING', fromId);
    await from.client.cluster('SETSLOT', slot, 'MIGRATING', toId);
    for (;;) {
      await onMigrationStep?.();
      const [name] = (await from.client.callBuffer(
        'CLUSTER',
        'GETKEYSINSLOT',
        slot,
        1,
      )) as Buffer[];
      if (!name) break;
      await from.client.call('MIGRATE', to.host, to.port, name, 0, 5000);
    }
    for (const server of new Set([to, from, ...primaries])) {
      await server.client.cluster('SETSLOT', slot, 'NODE', toId);
    }
    return to;
  }

  /**
   * Resolves once all nodes are up and agree on the slot map, and every replica acknowledges a
   * write.
   */
  async waitUntilStable(): Promise<void> {
    await waitUntil(async () => {
      const signatures = await Promise.all(
        this.servers.map((server) => this.#getSlotMapSignature(server)),
      );
      return signatures.every((signature) => signature && signature === signatures[0]);
    });
    if (this.#replicasPerPrimary === 0) return;
    const ranges = await this.#getSlotRanges();
    const confirmations = (await this.listPrimaries()).map((primary) => {
      const primaryRanges = ranges.filter(
        (range) => this.#getServerByAddress(range[2]) === primary,
      );
      return waitForReplication(primary, this.#replicasPerPrimary, findKeyInRanges(primaryRanges));
    });
    await Promise.all(confirmations);
  }

  async #getSlotMapSignature(server: RedisServer): Promise<string | false> {
    const info = await server.client.cluster('INFO');
    const ranges = await this.#getSlotRanges(server);
    const hasAllReplicas = ranges.every((range) => range.length === 3 + this.#replicasPerPrimary);
    const isHealthy = info.includes('cluster_state:ok') && info.includes(`slots_ok:${SLOT_COUNT}`);
    return (
      isHealthy && hasAllReplicas && ranges.map(([first, , [, port]]) => `${first}:${port}`).join()
    );
  }

  #getSlotRanges(server = this.observerNode): Promise<SlotRange[]> {
    const queriedServer = server.isRunning
      ? server
      : this.servers.find(({ isRunning }) => isRunning)!;
    return queriedServer.client.call('CLUSTER', 'SLOTS') as Promise<SlotRange[]>;
  }

  #getServerByAddress([, port]: Address): RedisServer {
    return this.servers.find((server) => server.port === port)!;
  }
}

export function startCluster(options: ClusterOptions = {}) {
  const {
    primaries: primaryCount = 3,
    replicas = 0,
    nodeTimeoutMs = 1500,
    args,
    config = [],
  } = options;
  return startGroup(async (start) => {
    const servers = await start.servers(primaryCount * (1 + replicas), {
      args,
      extraPorts: ['cluster-port'],
      config: [
        'cluster-enabled yes',
        'cluster-announce-ip 127.0.0.1',
        `cluster-node-timeout ${nodeTimeoutMs}`,
        'cluster-replica-validity-factor 0',
        'cluster-allow-replica-migration no',
        // A replica is listed in CLUSTER SLOTS only once something has been replicated to it.
        'repl-ping-replica-period 1',
        ...config,
      ],
    });
    const getFirstSlot = (i: number) => Math.floor((i * SLOT_COUNT) / primaryCount);
    for (const [i, { client }] of servers.entries()) {
      await client.cluster('SET-CONFIG-EPOCH', i + 1);
      if (i < primaryCount)
        await client.call('CLUSTER', 'ADDSLOTSRANGE', getFirstSlot(i), getFirstSlot(i + 1) - 1);
    }
    for (const [i, { client }] of servers.entries()) {
      for (const { host, port, extraPorts } of servers.slice(0, i)) {
        await client.call('CLUSTER', 'MEET', host, port, extraPorts['cluster-port']!);
      }
    }
    for (const [i, { client }] of servers.slice(primaryCount).entries()) {
      const primaryId = await getNodeId(servers[i % primaryCount]!);
      await waitUntil(() => client.cluster('REPLICATE', primaryId));
    }
    const group = new ClusterGroup(servers, replicas);
    await group.waitUntilStable();
    return group;
  });
}

export type RedisCluster = Awaited<ReturnType<typeof startCluster>>;

function toSlot(key: string | number): number {
  return typeof key === 'number' ? key : calculateSlot(key);
}

function getNodeId(server: RedisServer): Promise<string> {
  return server.client.cluster('MYID');
}

function findKeyInRanges(ranges: SlotRange[]): string {
  for (let i = 0; ; i++) {
    const key = `harness:probe:${i}`;
    if (ranges.some(([first, last]) => first <= calculateSlot(key) && calculateSlot(key) <= last))
      return key;
  }
}
