import {
  contendForKey,
  holdLocks,
  startWaiters,
  releaseLocks,
  getWaiterEntryTimes,
} from './contention.ts';
import { measureBurst, measureHeldLocks, measureHandoff } from './scale.ts';
import { serveHttp, serveSockets } from './servers.ts';
import { measureCycles, measureFailedAcquires } from './throughput.ts';

/** Each job takes the worker's adapter and one input, and verifies the operations that it times. */
export const JOBS = {
  measureCycles,
  measureFailedAcquires,
  holdLocks,
  releaseLocks,
  startWaiters,
  getWaiterEntryTimes,
  contendForKey,
  serveSockets,
  serveHttp,
  measureBurst,
  measureHandoff,
  measureHeldLocks,
};

export type Jobs = typeof JOBS;

export interface JobRequest {
  id: number;
  job: keyof Jobs;
  input: unknown;
}

export interface JobReply {
  id: number;
  output?: unknown;
}
