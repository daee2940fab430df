import type { Duration } from '../../common/duration.ts';
import type { LockKey } from '../../common/errors.ts';
import type { Lease } from '../../core/lease.ts';
import { parseKeys } from '../../core/lock-key.ts';
import {
  validateOptionNames,
  type LockSettings,
  parseLockOptions,
} from '../../core/lock-options.ts';
import { injectLocker } from './locker-injection.ts';

/** Options of `@OnLeadership`. */
export interface OnLeadershipOptions {
  /** The election key. Among the instances that use it, one is elected leader. */
  key: LockKey;
  /**
   * The lease TTL, which is the failover time after a leader crashes. Default: the module's `ttl`.
   */
  ttl?: Duration;
}

type LeaderMethodMap = ReadonlyMap<string | symbol, { key: LockKey; settings: LockSettings }>;

const LEADER_METHODS_METADATA = Symbol('leaderMethods');
const OPTION_NAMES: ReadonlySet<string> = new Set<keyof OnLeadershipOptions>(['key', 'ttl']);

/**
 * Leader election: calls the method with a `Lease` on the app instance that is elected. Leadership
 * lasts until the method throws or `lease.signal` aborts, at which point the method must stop its
 * work.
 */
export function OnLeadership(
  options: OnLeadershipOptions,
): <Method extends (lease: Lease) => unknown>(
  prototype: object,
  name: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void {
  validateOptionNames(options, OPTION_NAMES);
  const { key, ttl } = options;
  parseKeys(key);
  const election = { key, settings: parseLockOptions({ ttl }) };

  return (prototype, name, descriptor) => {
    injectLocker('@OnLeadership', prototype, descriptor?.value);
    // Copied, because the map may be inherited from a parent class.
    const leaderMethods = new Map(getLeaderMethods(prototype)).set(name, election);
    Reflect.defineMetadata(LEADER_METHODS_METADATA, leaderMethods, prototype);
  };
}

/** Returns the `@OnLeadership` methods of `instance`, by name. */
export function getLeaderMethods(instance: object): LeaderMethodMap {
  return Reflect.getMetadata(LEADER_METHODS_METADATA, instance) ?? new Map();
}
