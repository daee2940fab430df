import { setTimeout as sleep } from 'node:timers/promises';
import type { Command, Redis, RedisOptions } from 'ioredis';
import { waitForPendingIo, waitWithTimeout } from '../../../common/async-utils.ts';
import { createRawClient, redactCredentials } from './raw-client.ts';

/** After a stall, a socket's first reply can trail a new connection's by one `WAIT`. */
const STALL_RECOVERY_MS = 150;

export interface ClientListener {
  /** A socket is connected and authenticated. */
  onConnect(): void;
  /** The socket has closed, or an attempt to connect has failed. Another attempt follows. */
  onDisconnect(cause: Error): void;
  onMessage?(text: string): void;
}

/**
 * One connection that reconnects. A watchdog replaces an unresponsive socket, since a frozen server
 * or a rebooted host closes none. Commands fail with their socket; the caller decides what to resend.
 */
export class ReconnectingClient {
  /** Changes with the socket, so that a caller can tell whether two commands shared one. */
  socketGeneration = 0;
  private readonly redis: Redis;
  private state: 'connecting' | 'connected' | 'disconnected' | 'closed' = 'disconnected';
  private lastError: Error | undefined;
  private pendingCommandCount = 0;
  private lastActivityAt = 0;
  private failedAttemptCount = 0;
  private readonly watchdogTimer: NodeJS.Timeout;
  private reconnectTimer: NodeJS.Timeout | undefined;
  private probeClient: Redis | undefined;

  constructor(
    private readonly options: RedisOptions,
    private readonly socketTimeoutMs: number,
    private readonly listener: ClientListener,
  ) {
    this.redis = createRawClient(options, socketTimeoutMs)
      .on('error', (error: Error) => this.resetConnection(error))
      .on('connect', () => (this.lastActivityAt = performance.now()))
      .on('ready', () => this.onReady())
      .on('end', () => this.onEnd())
      .on('message', (_channel: string, text: string) => listener.onMessage?.(text));
    this.watchdogTimer = setInterval(
      () => void this.runWatchdog(),
      Math.min(socketTimeoutMs / 10, 100),
    );
    this.connect();
  }

  /** Sends a command. The socket timeout runs until some command is answered. */
  sendCommand<T>(command: Command): Promise<T> {
    if (this.state !== 'connected')
      return Promise.reject(this.lastError ?? new Error('Not connected.'));
    const reply = this.redis.sendCommand(command) as Promise<T>;
    if (this.pendingCommandCount++ === 0) this.lastActivityAt = performance.now();
    reply.then(this.onCommandSettled, this.onCommandSettled);
    return reply;
  }

  /** Sends the commands of `callback` in one write. */
  corkWrites(callback: () => void): void {
    const { stream } = this.redis;
    stream.cork();
    callback();
    stream.uncork();
  }

  /** Call once the connection has proved usable, so that the next reconnection has no delay. */
  resetBackoff(): void {
    this.failedAttemptCount = 0;
  }

  /** Closes the socket and connects again. */
  resetConnection(cause: Error): void {
    if (this.state !== 'connected' && this.state !== 'connecting') return;
    this.state = 'disconnected';
    this.socketGeneration++;
    // Node reports a host whose addresses all refused as an AggregateError with no message.
    this.lastError = redactCredentials((cause as AggregateError).errors?.at(-1) ?? cause);
    this.redis.disconnect();
    this.redis.stream?.destroy();
    this.listener.onDisconnect(this.lastError);
  }

  close(): void {
    this.state = 'closed';
    this.socketGeneration++;
    clearInterval(this.watchdogTimer);
    clearTimeout(this.reconnectTimer);
    this.probeClient?.disconnect();
    this.redis.disconnect();
  }

  private connect(): void {
    this.state = 'connecting';
    this.lastActivityAt = performance.now();
    // A failure is also emitted as an event.
    this.redis.connect().catch(() => {});
  }

  private readonly onCommandSettled = (): void => {
    this.lastActivityAt = --this.pendingCommandCount > 0 ? performance.now() : 0;
  };

  private onReady(): void {
    if (this.state !== 'connecting') return;
    this.state = 'connected';
    this.listener.onConnect();
  }

  private onEnd(): void {
    if (this.state === 'closed') return;
    this.resetConnection(new Error('The connection was closed.'));
    clearTimeout(this.reconnectTimer);
    this.reconnectTimer = setTimeout(
      () => this.connect(),
      Math.min(this.failedAttemptCount++ * 25, 200),
    );
  }

  private get isUnresponsive(): boolean {
    // Until the TCP handshake has ended, the connectTimeout of ioredis applies.
    const expectsReply =
      this.state === 'connected' ? this.pendingCommandCount > 0 : this.redis.status === 'connect';
    return expectsReply && performance.now() - this.lastActivityAt > this.socketTimeoutMs;
  }

  private async runWatchdog(): Promise<void> {
    if (!this.isUnresponsive) return;
    await waitForPendingIo();
    if (!this.isUnresponsive || this.probeClient) return;
    if (this.state === 'connected') await this.waitForStalledServer();
    if (this.isUnresponsive)
      this.resetConnection(new Error(`Redis did not answer for ${this.socketTimeoutMs} ms.`));
  }

  /**
   * Waits, for `socketTimeoutMs` at most, while a second connection gets no reply either. The server
   * is then stalled, and will reply on this socket, whereas closing it leaves every outcome unknown.
   */
  private async waitForStalledServer(): Promise<void> {
    const options = { ...this.options, failoverDetector: false };
    const client = (this.probeClient = createRawClient(options, this.socketTimeoutMs).on(
      'error',
      () => {},
    ));
    const waitForReply = async (): Promise<void> => {
      // An error also ends the wait: the caller then decides by its own socket.
      await client
        .connect()
        .then(() => client.ping())
        .catch(() => {});
      await sleep(STALL_RECOVERY_MS);
    };
    await waitWithTimeout(this.socketTimeoutMs, waitForReply());
    await waitForPendingIo();
    client.disconnect();
    this.probeClient = undefined;
  }
}
