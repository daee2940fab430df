import type { Random } from '../random.ts';
import type { WorkerHandle } from '../worker-handle.ts';

export interface FaultContext {
  random: Random;
  /** Concurrent faults receive different workers. */
  targetWorker: WorkerHandle;
}

/** Injects a fault, and resolves after reverting it. */
export type Fault = (context: FaultContext) => Promise<unknown>;

/**
 * The names seed the PRNG in `createFaultSampler`: renaming a fault changes every seed's schedule.
 */
export type FaultsByName = Record<string, Fault>;
