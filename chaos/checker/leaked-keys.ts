import { waitUntil } from '../../harness/wait-until.ts';
import type { ChaosTopology } from '../topologies/chaos-topology.ts';
import type { Violation } from './violation.ts';

/** Finds lock keys, and keys derived from them, that are still in Redis after `timeoutMs`. */
export async function findLeakedKeys(
  topology: Pick<ChaosTopology, 'listPrimaries'>,
  timeoutMs: number,
): Promise<Violation[]> {
  const listLeakedKeys = async () => {
    const violations: Violation[] = [];
    for (const { client } of await topology.listPrimaries()) {
      for (const key of await client.keys('*chaos:*')) {
        const message = `${JSON.stringify(key)} has PTTL ${await client.pttl(key)}`;
        violations.push({ rule: 'left behind', message, calls: [] });
      }
    }
    return violations;
  };
  const hasNoLeakedKeys = async () => (await listLeakedKeys()).length === 0;
  return waitUntil(hasNoLeakedKeys, { timeoutMs, intervalMs: 200 }).then(() => [], listLeakedKeys);
}
