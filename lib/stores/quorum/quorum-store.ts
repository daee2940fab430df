import type { FailureLog } from '../../common/failure-log.ts';
import type {
  Claim,
  ForceReleaseStatus,
  LockInfo,
  ClaimRequest,
  LockStore,
} from '../../common/lock-store.ts';
import type { RedisStore } from '../redis/redis-store.ts';
import { waitForMajority, waitForMajorityOrTimeout } from './majority.ts';
import { QuorumClaim } from './quorum-claim.ts';
import type { QuorumContext } from './quorum-grant.ts';

/** Exclusive locks on a majority of independent servers. */
export class QuorumStore implements LockStore, QuorumContext {
  constructor(
    readonly id: string,
    readonly members: readonly RedisStore[],
    readonly failureLog: FailureLog,
  ) {}

  createClaim(request: ClaimRequest): Claim {
    if (request.maxHolders > 1) {
      throw new TypeError(
        "quorum supports exclusive locks only, so remove mode: 'read' or permits. A majority cannot count holders: two permits on three servers would admit three.",
      );
    }
    return new QuorumClaim(this, request);
  }

  validateDistinctServers(): void {
    const runIds = this.members.map((member) => member.runId);
    const duplicateIndex = runIds.findIndex(
      (id, index) => id !== '' && runIds.indexOf(id) !== index,
    );
    if (duplicateIndex >= 0)
      throw createDuplicateServerError(runIds.indexOf(runIds[duplicateIndex]!), duplicateIndex);
  }

  /** The holder that most servers report, or null if a majority has none. */
  async inspect(key: string): Promise<LockInfo | null> {
    const infos: LockInfo[] = [];
    const responses = this.members.map(async (member) => {
      const info = await member.inspect(key);
      return info !== null && infos.push(info) > 0;
    });
    if (!(await waitForMajorityOrTimeout(responses, this.failureLog))) return null;
    const byOwner = Map.groupBy(infos, (info) => info.holders[0]!.owner);
    return [...byOwner.values()].sort((a, b) => b.length - a.length)[0]![0]!;
  }

  async forceRelease(key: string): Promise<ForceReleaseStatus> {
    const statuses = new Set<ForceReleaseStatus>();
    await waitForMajority(
      this.members.map(async (member) => statuses.add(await member.forceRelease(key)).size > 0),
      this.failureLog,
    );
    return statuses.has('external') ? 'external' : statuses.has('released') ? 'released' : 'free';
  }

  async ping(): Promise<void> {
    await waitForMajority(
      this.members.map((member) => member.ping().then(() => true)),
      this.failureLog,
    );
    this.validateDistinctServers();
  }

  close(): void {
    for (const member of this.members) member.close();
  }
}

export function createDuplicateServerError(firstIndex: number, secondIndex: number): Error {
  return new TypeError(
    `quorum: entries ${firstIndex} and ${secondIndex} are the same server. List independent servers, each once.`,
  );
}
