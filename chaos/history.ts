import { openSync, writeSync } from 'node:fs';
import { glob, open } from 'node:fs/promises';
import { basename, join } from 'node:path';

/** Returns the system-wide monotonic clock, so timestamps are comparable across processes. */
export function getMonotonicMs(): number {
  return Number(process.hrtime.bigint()) / 1e6;
}

export type Outcome = 'done' | 'held' | 'aborted' | 'unavailable' | 'lost' | 'error';

/** One lock call, as recorded by its worker. Fields are added as the call progresses. */
export interface Call {
  worker: string;
  id: number;
  method: 'withLock' | 'acquire' | 'getLock';
  keys: string[];
  mode: 'read' | 'write';
  permits: number;
  /** The job's `waitMs` plus its `holdMs`. */
  plannedMs: number;
  ttlMs: number;
  waitMs: number;
  calledAt: number;
  grantedAt?: number;
  token?: number;
  /** The last time at which the lease was observed as valid. Undefined if it never was. */
  heldUntil?: number;
  /** The first time at which the lease was observed as lost. */
  lostAt?: number;
  /** When the callback returned and the release started. */
  callbackEndedAt?: number;
  endedAt?: number;
  outcome?: Outcome;
  error?: string;
}

export interface TimeSpan {
  from: number;
  to: number;
}

/** One worker process, from its start until it was killed or the scenario stopped it. */
export interface ProcessLifetime {
  endedAt?: number;
  suspensions: TimeSpan[];
  /** Intervals in which the event loop was blocked, for example by CPU contention. */
  stalls: TimeSpan[];
}

/**
 * - `worker`: impairs one worker or its connections.
 * - `server`: impairs a server that retains its data.
 * - `data-loss`: a restart or failover, which can also restore released keys.
 * - `tolerated`: must not cause the loss of any lease, regardless of its duration.
 */
export type FaultCategory = 'worker' | 'server' | 'data-loss' | 'tolerated';

export interface FaultRecord extends TimeSpan {
  fault: string;
  category: FaultCategory;
  /** The worker's name without the process index: `a`, not `a0`. */
  targetWorker: string;
  /** When every worker had acquired a lock again. */
  recoveredAt: number;
}

export interface History {
  calls: Call[];
  faults: FaultRecord[];
  isQuorum: boolean;
  lifetimes: Record<string, ProcessLifetime>;
}

/** Returns a function that appends fields of a call. It is unbuffered, so SIGKILL loses no record. */
export function openRecorder(outputDirectory: string, worker: string) {
  const file = openSync(join(outputDirectory, `${worker}.jsonl`), 'a');
  return (id: number, fields: Partial<Call>): void => {
    writeSync(file, JSON.stringify({ id, ...fields }) + '\n');
  };
}

export async function readCalls(outputDirectory: string): Promise<Call[]> {
  const callsByWorker: Call[][] = [];
  for await (const path of glob(join(outputDirectory, '*.jsonl'))) {
    const worker = basename(path, '.jsonl');
    const calls: Call[] = [];
    await using file = await open(path);
    for await (const line of file.readLines()) {
      // SIGKILL can truncate the last write at a page boundary.
      if (!line.endsWith('}')) continue;
      const fields = JSON.parse(line) as Call;
      calls[fields.id] = Object.assign(calls[fields.id] ?? { worker }, fields);
    }
    callsByWorker.push(calls);
  }
  return callsByWorker.flat();
}
