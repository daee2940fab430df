import { Redis, type RedisOptions } from 'ioredis';

/** Returns an ioredis client with no offline queue, no resending and no reconnection. */
export function createRawClient(options: RedisOptions, socketTimeoutMs: number): Redis {
  return new Redis({
    ...options,
    lazyConnect: true,
    retryStrategy: () => null,
    reconnectOnError: null,
    enableOfflineQueue: false,
    enableReadyCheck: false,
    enableAutoPipelining: false,
    autoResendUnfulfilledCommands: false,
    autoResubscribe: false,
    maintNotifications: 'disabled',
    commandTimeout: undefined,
    socketTimeout: undefined,
    disconnectTimeout: 0,
    // One unresponsive Sentinel must leave time to query the next.
    connectTimeout: options.sentinels ? socketTimeoutMs / 2 : 2 * socketTimeoutMs,
    sentinelCommandTimeout: socketTimeoutMs / 2,
    sentinelRetryStrategy: () => null,
    sentinelReconnectStrategy: () => socketTimeoutMs,
    role: 'master',
    keyPrefix: '',
    stringNumbers: false,
    protocol: 2,
    replyMapping: 'legacy',
  });
}

/** Returns a server's address, without its credentials. */
export function formatAddress({ sentinels, name, path, host, port }: RedisOptions): string {
  if (!sentinels) return path ?? `${host}:${port}`;
  return `${name} (Sentinel ${sentinels[0]?.host ?? 'localhost'}:${sentinels[0]?.port ?? 26379})`;
}

/** ioredis 5 attaches the arguments of `AUTH` to its error, and a server may echo them. */
export function redactCredentials(error: Error): Error {
  const commandName = (error as { command?: { name: string } }).command?.name;
  if (commandName !== 'auth' && commandName !== 'hello') return error;
  return new Error(error.message.replace(/, with args beginning with:.*/s, ''));
}
