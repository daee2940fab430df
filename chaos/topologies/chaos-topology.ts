import type { TcpProxy } from '../../harness/redis/proxy.ts';
import type { RedisServer } from '../../harness/redis/server.ts';
import type { FaultsByName } from '../faults/fault.ts';
import type { ConnectionOptions } from '../worker/protocol.ts';

/** A running Redis topology and the faults that apply to it. */
export interface ChaosTopology extends AsyncDisposable {
  /** Every server that workers connect to. Each worker has a separate proxy for each endpoint. */
  endpoints: RedisServer[];
  /** The TLS ports of `endpoints`, if the topology has them. One worker uses these. */
  tlsEndpoints?: { port: number }[];
  createConnectionOptions(proxies: TcpProxy[]): ConnectionOptions;
  listPrimaries(): Promise<RedisServer[]>;
  /** Faults under which every primary keeps its data and its role. */
  transientFaults: FaultsByName;
  /** Faults that must not cause the loss of any lease. Each is injected in isolation. */
  toleratedFaults: FaultsByName;
  /** Restarts and failovers. The guarantee covers one at a time. */
  dataLossFaults: FaultsByName;
  /** Resolves once every server of the topology is healthy. */
  waitForRecovery(): Promise<void>;
}

export function getAddress({ host, port }: TcpProxy) {
  return { host, port };
}

/** Routes the addresses that ioredis discovers through `proxies`. */
export function createNatMap(proxies: TcpProxy[]) {
  return Object.fromEntries(
    proxies.map((proxy) => [`${proxy.host}:${proxy.target}`, getAddress(proxy)]),
  );
}
