import type { ServerStatus } from '../protocol/server-status.ts';

/** A slow rate for loading a snapshot. Uptime includes that time, although no client is served. */
const LOADED_KEYS_PER_MS = 10;
/** A Cluster primary rejects writes for this long after it starts. */
const CLUSTER_STARTUP_MS = 2000;

/** What this client knows of a server's epoch: its time as a primary since a restart or promotion. */
export interface EpochState {
  /** In the `grace`, holders restore their keys and nothing is granted. */
  readonly phase: 'grace' | 'open';
  /** Empty where `INFO` is denied: the script cache alone then tells epochs apart. */
  readonly epochId: string;
  readonly socketGeneration: number;
  /** On the server's clock: precedes every grant that follows the grace. */
  readonly graceStartMicros: number;
  /** On this process's clock. */
  readonly graceEndsAt: number;
}

export interface EpochObservation {
  readonly status: ServerStatus;
  readonly socketGeneration: number;
  /** Whether the script cache has the marker that a client loads when the grace has ended. */
  readonly hasOpenMarker: boolean;
  /** False once this client has seen an outage, when uptime no longer shows that holders had time. */
  readonly isUptimeReliable: boolean;
  readonly now: number;
}

export interface EpochTransition {
  readonly state: EpochState;
  /** True if the server may have lost locks since the previous state. */
  readonly mayHaveLostData: boolean;
}

export const INITIAL_EPOCH_STATE: EpochState = {
  phase: 'grace',
  epochId: '',
  socketGeneration: -1,
  graceStartMicros: 0,
  graceEndsAt: 0,
};

export function computeEpochTransition(
  previous: EpochState,
  observation: EpochObservation,
  graceMs: number,
): EpochTransition {
  const { status, socketGeneration, hasOpenMarker, isUptimeReliable, now } = observation;
  const { epochId } = status;
  const wasOpen = previous.phase === 'open';
  const isStillOpen = wasOpen && epochId === previous.epochId && (epochId !== '' || hasOpenMarker);
  const mayHaveLostData =
    socketGeneration !== previous.socketGeneration ||
    epochId !== previous.epochId ||
    (wasOpen && !isStillOpen);

  let { graceStartMicros, graceEndsAt } = previous;
  if (mayHaveLostData) {
    graceStartMicros = status.timeMicros;
    graceEndsAt = now + graceMs - (isUptimeReliable ? getMinServingTimeMs(status) : 0);
  }
  const phase = isStillOpen || hasOpenMarker || now >= graceEndsAt ? 'open' : 'grace';
  return {
    state: { phase, epochId, socketGeneration, graceStartMicros, graceEndsAt },
    mayHaveLostData,
  };
}

/** A lower bound on how long the server has served clients. A promoted replica's uptime gives none. */
function getMinServingTimeMs(status: ServerStatus): number {
  if (!status.wasAlwaysPrimary) return 0;
  // Uptime is a difference of whole seconds, so it reads 1 after a few milliseconds.
  const uptimeMs = (status.uptimeSeconds - 1) * 1000;
  const startupMs =
    status.loadedKeyCount / LOADED_KEYS_PER_MS + (status.clusterState ? CLUSTER_STARTUP_MS : 0);
  return Math.max(0, uptimeMs - startupMs);
}
