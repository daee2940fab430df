import type { RedisOptions } from 'ioredis';
import type { TimeSpan } from '../history.ts';

interface Address {
  host: string;
  port: number;
  tls?: { ca: string };
}

/** One worker's Redis connection options, serializable as JSON. */
export type ConnectionOptions =
  | { redis: Pick<RedisOptions, 'host' | 'port' | 'tls' | 'name' | 'sentinels' | 'natMap'> }
  | { cluster: Address[]; natMap: Record<string, Address> }
  | { quorum: Address[] };

/** The current library, or a negative control in which the checker must find violations. */
export type ImplementationUnderTest = 'library' | 'no-grace' | 'set-nx' | 'released';

export interface WorkerSettings {
  name: string;
  seed: string;
  outputDirectory: string;
  implementation: ImplementationUnderTest;
  connection: ConnectionOptions;
  /** Multiplies every ttl. */
  ttlScale: number;
}

/**
 * The worker replies to `progress` at the next grant, to `drain` once every call has ended, and to
 * `block` once a callback has blocked the event loop.
 */
export type Command = 'progress' | 'block' | 'drain' | 'close';

export interface Reply {
  to: Command | 'start';
  grantCount: number;
  /** All event-loop stalls so far. */
  stalls: TimeSpan[];
}
