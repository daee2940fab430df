import type { RedisOptions } from 'ioredis';
import { createCommand, isReplyError } from '../protocol/commands.ts';
import { type HandoffMessage, parseHandoffMessage } from '../protocol/handoff-message.ts';
import { getSocketTimeoutMs, type RedisSettings } from '../redis-settings.ts';
import { formatAddress } from './raw-client.ts';
import { ReconnectingClient } from './reconnecting-client.ts';

export interface SubscriberListener {
  onMessage(message: HandoffMessage): void;
  /** `isSubscribed` has changed, so messages may have been missed. */
  onSubscriptionChange(): void;
}

/** The pub/sub connection on which a primary announces handoffs. Waiters also poll, so it may fail. */
export class HandoffSubscriber {
  isSubscribed = false;
  private readonly client: ReconnectingClient;
  private lastError: Error | undefined;
  /** Heartbeats of the primary connection since the subscription last worked. */
  private missedHeartbeatCount = 0;

  constructor(
    private readonly options: RedisOptions,
    private readonly settings: RedisSettings,
    private readonly channel: string,
    private readonly listener: SubscriberListener,
  ) {
    this.client = new ReconnectingClient(options, getSocketTimeoutMs(settings), {
      onConnect: () => void this.subscribe(),
      onDisconnect: (cause) => {
        this.lastError = cause;
        this.setSubscribed(false);
      },
      onMessage: (text) => listener.onMessage(parseHandoffMessage(text)),
    });
  }

  /** Call when the primary connection is healthy. A `PING` lets the watchdog detect a dead socket. */
  onHeartbeat(): void {
    // A failure of the socket is reported through `onDisconnect`.
    if (this.isSubscribed)
      return void this.client.sendCommand(createCommand('ping')).catch(() => {});
    // Not at the first: after an outage, the two connections recover in either order.
    if (!this.lastError || ++this.missedHeartbeatCount !== 2) return;
    this.settings.logger.warn(
      `Cannot subscribe to Redis at ${formatAddress(this.options)}, so waiters poll for handoffs: ${this.lastError.message}`,
    );
  }

  /** Follows the primary connection to another server. */
  reconnect(): void {
    this.client.resetConnection(new Error('The server has changed.'));
  }

  close(): void {
    this.client.close();
  }

  private async subscribe(): Promise<void> {
    const { client } = this;
    const { socketGeneration } = client;
    try {
      await client.sendCommand(createCommand('subscribe', this.channel));
      client.resetBackoff();
      this.missedHeartbeatCount = 0;
      this.setSubscribed(true);
    } catch (error) {
      if (client.socketGeneration !== socketGeneration) return;
      this.lastError = error as Error;
      const isDenied = isReplyError(error) && !/^(BUSY|LOADING)/.test(this.lastError.message);
      if (!isDenied) client.resetConnection(this.lastError);
    }
  }

  private setSubscribed(isSubscribed: boolean): void {
    if (isSubscribed === this.isSubscribed) return;
    this.isSubscribed = isSubscribed;
    this.listener.onSubscriptionChange();
  }
}
