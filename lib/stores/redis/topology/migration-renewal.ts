import { getErrorMessage } from '../../../common/errors.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import {
  LockKeyState,
  RENEW_LEDGER_SCRIPT,
  RENEW_LOCK_KEY_SCRIPT,
} from '../protocol/lua/single-key-renewal.ts';
import type { Operation } from '../protocol/operation.ts';
import type { RedisNode } from './redis-node.ts';

/** The two primaries of a slot migration. */
export interface MigrationRoute {
  readonly source: RedisNode;
  /** Takes the address in an `ASK` redirection. */
  getTarget(host: string, port: number): RedisNode;
}

/**
 * Renews a lease while its slot is migrating. Resolves to false if the lease is gone.
 *
 * Redis rejects the batch script there unless all of its keys exist on one node, and a ledger
 * usually does not exist. A script with one key is always served, by the source or by the target.
 */
export async function renewWithSingleKeyScripts(
  { owner, durationMs }: Operation,
  keyLayout: KeyLayout,
  route: MigrationRoute,
): Promise<boolean> {
  const runScript = (script: string, key: string): Promise<number> =>
    evalFollowingAsk(route, [script, 1, key, owner.ownerValue, durationMs]);

  const renewKey = async (storedName: string): Promise<boolean> => {
    const lockKey = keyLayout.getLockKey(storedName);
    const state = await runScript(RENEW_LOCK_KEY_SCRIPT, lockKey);
    if (state !== LockKeyState.shared) return state === LockKeyState.soleHolder;
    if (!(await runScript(RENEW_LEDGER_SCRIPT, keyLayout.getLedgerKey(storedName, owner.hashSlot))))
      return false;
    // Again, because a batch script in between would have reset the key's expiry from the ledger.
    return (await runScript(RENEW_LOCK_KEY_SCRIPT, lockKey)) === LockKeyState.shared;
  };
  return (await Promise.all(owner.storedNames.map(renewKey))).every(Boolean);
}

async function evalFollowingAsk(route: MigrationRoute, args: (string | number)[]): Promise<number> {
  try {
    return await route.source.evalScript(args, false);
  } catch (error) {
    const [, host, port] = /^ASK \d+ (.*):(\d+)/.exec(getErrorMessage(error)) ?? [];
    if (port === undefined) throw error;
    return route.getTarget(host!, Number(port)).evalScript(args, true);
  }
}
