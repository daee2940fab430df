import type { LoadedScript } from '../protocol/batch-encoder.ts';
import { computeSha1, createCommand } from '../protocol/commands.ts';
import { buildBatchScript } from '../protocol/lua/batch-script.ts';
import { buildOpenEpochMarker, type ServerStatus } from '../protocol/server-status.ts';
import { computeEpochTransition, INITIAL_EPOCH_STATE } from './epoch-transition.ts';
import type { ReconnectingClient } from './reconnecting-client.ts';

/**
 * Detects restarts and promotions, runs the restart grace, and loads the batch script for each phase.
 *
 * Clients share the phase through the script cache, which a restart empties and no snapshot restores,
 * and which needs neither `INFO` nor a key in every slot. The first to see the grace end loads a marker.
 */
export class ServerEpoch {
  script: LoadedScript = { sha: '', isOpen: false, graceStartMicros: 0 };
  private state = INITIAL_EPOCH_STATE;
  private isUptimeReliable = true;
  private isLfuPolicy = false;

  constructor(
    private readonly client: ReconnectingClient,
    private readonly graceMs: number,
  ) {}

  get id(): string {
    return this.state.epochId;
  }

  /** `Infinity` once the epoch is open. */
  get remainingGraceMs(): number {
    return this.state.phase === 'open' ? Infinity : this.state.graceEndsAt - performance.now();
  }

  invalidateUptime(): void {
    this.isUptimeReliable = false;
  }

  /** Resolves to true if the server may have lost locks since the last call. */
  async update(status: ServerStatus): Promise<boolean> {
    const { client, graceMs, state: previous } = this;
    const { socketGeneration } = client;
    const isLfuPolicy = status.evictionPolicy.endsWith('-lfu');
    const isSamePolicy = isLfuPolicy === this.isLfuPolicy;
    const isSameEpoch = status.epochId !== '' && status.epochId === previous.epochId;
    if (
      previous.phase === 'open' &&
      isSameEpoch &&
      isSamePolicy &&
      socketGeneration === previous.socketGeneration
    ) {
      return false;
    }

    const marker = buildOpenEpochMarker(status.epochId, graceMs);
    const [markerCount] = await client.sendCommand<[0 | 1]>(
      createCommand('script', 'exists', computeSha1(marker)),
    );
    const { state, mayHaveLostData } = computeEpochTransition(
      previous,
      {
        status,
        socketGeneration,
        hasOpenMarker: markerCount === 1,
        isUptimeReliable: this.isUptimeReliable,
        now: performance.now(),
      },
      graceMs,
    );
    if (mayHaveLostData) {
      // Nothing is granted until the script is loaded, nor afterwards if that fails.
      this.state = { ...previous, phase: 'grace' };
      this.script = { ...this.script, isOpen: false, graceStartMicros: state.graceStartMicros };
      this.invalidateUptime();
    }
    if (mayHaveLostData || state.phase !== previous.phase || !isSamePolicy) {
      const isOpen = state.phase === 'open';
      if (isOpen) await client.sendCommand(createCommand('script', 'load', marker));
      const source = buildBatchScript(isOpen ? state.epochId : undefined, isLfuPolicy);
      const sha = await client.sendCommand<string>(createCommand('script', 'load', source));
      this.script = { sha, isOpen, graceStartMicros: state.graceStartMicros };
    }
    this.state = state;
    this.isLfuPolicy = isLfuPolicy;
    return mayHaveLostData;
  }
}
