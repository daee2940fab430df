import type { Command, RedisOptions } from 'ioredis';
import type { LoadedScript } from '../protocol/batch-encoder.ts';
import { createCommand } from '../protocol/commands.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import {
  parseServerStatus,
  type RawServerStatus,
  SERVER_STATUS_SCRIPT,
} from '../protocol/server-status.ts';
import {
  getHeartbeatIntervalMs,
  getSocketTimeoutMs,
  type RedisSettings,
} from '../redis-settings.ts';
import { formatAddress } from './raw-client.ts';
import { ReconnectingClient } from './reconnecting-client.ts';
import { ReplicaTracker } from './replica-tracker.ts';
import { detectHashSlotEnforcement, verifyPermissions } from './server-capabilities.ts';
import { ServerClock } from './server-clock.ts';
import { ServerEpoch } from './server-epoch.ts';

export interface ConnectionListener {
  /** `mayHaveLostData` is true if the server may have lost locks since the previous heartbeat. */
  onHeartbeat(mayHaveLostData: boolean): void;
  onDisconnect(): void;
}

/** The connection to a primary. Its heartbeat tracks the server's epoch, clock and replicas. */
export class PrimaryConnection {
  readonly address: string;
  /** Whether the batch script can be called. */
  isReady = false;
  /** Whether a script's keys must share a hash slot. */
  enforcesHashSlots = false;
  /** Why it is not ready. */
  lastError: Error | undefined;
  /** Identifies the server process. Empty where `INFO` is denied. */
  runId = '';
  private readonly client: ReconnectingClient;
  private readonly epoch: ServerEpoch;
  private readonly replicas: ReplicaTracker;
  private readonly clock = new ServerClock();
  private heartbeatTimer: NodeJS.Timeout | undefined;
  private wasOutageLogged = false;
  private wasEvictionPolicyLogged = false;

  constructor(
    options: RedisOptions,
    private readonly settings: RedisSettings,
    private readonly keyLayout: KeyLayout,
    private readonly listener: ConnectionListener,
  ) {
    this.address = formatAddress(options);
    this.client = new ReconnectingClient(
      { ...options, failoverDetector: true },
      getSocketTimeoutMs(settings),
      {
        onConnect: () => void this.runHeartbeat(),
        onDisconnect: (cause) => this.onDisconnect(cause),
      },
    );
    this.epoch = new ServerEpoch(this.client, settings.graceMs);
    this.replicas = new ReplicaTracker(this.client, settings);
  }

  get socketGeneration(): number {
    return this.client.socketGeneration;
  }

  get epochId(): string {
    return this.epoch.id;
  }

  get script(): LoadedScript {
    return this.epoch.script;
  }

  /** False in the restart grace. */
  get isEpochOpen(): boolean {
    return this.epoch.script.isOpen;
  }

  get requiresReplicaAcks(): boolean {
    return this.replicas.requiredAckCount > 0;
  }

  sendCommand<T>(command: Command): Promise<T> {
    return this.client.sendCommand(command);
  }

  corkWrites(callback: () => void): void {
    this.client.corkWrites(callback);
  }

  waitForReplicaAcks(deadline: number): Promise<void> {
    return this.replicas.waitForAcks(deadline);
  }

  toServerTime(localTimeMs: number): number {
    return this.clock.toServerTime(localTimeMs);
  }

  toLocalTime(serverTimeMs: number): number {
    return this.clock.toLocalTime(serverTimeMs);
  }

  reconnect(cause: Error): void {
    this.client.resetConnection(cause);
  }

  close(): void {
    this.isReady = false;
    clearTimeout(this.heartbeatTimer);
    this.client.close();
  }

  private async runHeartbeat(): Promise<void> {
    const { socketGeneration, settings } = this;
    let mayHaveLostData: boolean;
    try {
      mayHaveLostData = await this.refreshServerStatus();
    } catch (error) {
      if (this.socketGeneration === socketGeneration) this.reconnect(error as Error);
      return;
    }
    if (this.socketGeneration !== socketGeneration) return;
    if (this.wasOutageLogged) settings.logger.log(`Redis at ${this.address} is available again.`);
    this.wasOutageLogged = false;
    this.lastError = undefined;
    this.isReady = true;
    this.client.resetBackoff();
    const { remainingGraceMs } = this.epoch;
    if (mayHaveLostData && !this.isEpochOpen) {
      settings.logger.log(
        `Redis at ${this.address} has just started or failed over. Acquisitions wait ${Math.ceil(remainingGraceMs)} ms (restartGrace) for holders to restore their keys.`,
      );
    }
    const delayMs = Math.max(1, Math.min(getHeartbeatIntervalMs(settings), remainingGraceMs));
    this.heartbeatTimer = setTimeout(() => void this.runHeartbeat(), delayMs);
    this.listener.onHeartbeat(mayHaveLostData);
  }

  /** Resolves to true if the server may have lost locks since the last call. */
  private async refreshServerStatus(): Promise<boolean> {
    const { client, keyLayout } = this;
    if (!this.isReady) await verifyPermissions(client, keyLayout);
    const sentAt = performance.now();
    const status = parseServerStatus(
      await client.sendCommand<RawServerStatus>(createCommand('eval', SERVER_STATUS_SCRIPT, 0)),
    );
    this.clock.addSample(status.timeMicros / 1000, sentAt, this.isReady);
    if (status.clusterState === 'fail') throw new Error('CLUSTERDOWN The cluster is down.');
    if (!this.isReady) this.enforcesHashSlots = await detectHashSlotEnforcement(client, keyLayout);
    if (this.enforcesHashSlots) keyLayout.validatePrefix();
    this.logEvictionPolicy(status.evictionPolicy);
    await this.replicas.update(status, !this.isReady);
    const mayHaveLostData = await this.epoch.update(status);
    this.runId = status.runId;
    return mayHaveLostData;
  }

  private logEvictionPolicy(policy: string): void {
    if (this.wasEvictionPolicyLogged || policy === '' || policy === 'noeviction') return;
    this.wasEvictionPolicyLogged = true;
    this.settings.logger.warn(
      `Redis at ${this.address} has maxmemory-policy ${policy}, so it evicts keys when memory is full. Only noeviction keeps every held lock under any load.`,
    );
  }

  private onDisconnect(cause: Error): void {
    clearTimeout(this.heartbeatTimer);
    this.epoch.invalidateUptime();
    // A socket that is replaced at the first attempt is not an outage.
    if (!this.isReady && !this.wasOutageLogged) {
      this.wasOutageLogged = true;
      this.settings.logger.warn(
        `Redis at ${this.address} is unavailable; reconnecting: ${cause.message}`,
      );
    }
    this.isReady = false;
    this.lastError = cause;
    this.listener.onDisconnect();
  }
}
