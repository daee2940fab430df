export const config = {
  redisUrl: process.env.REDIS_URL ?? 'redis://127.0.0.1:6379',
  /** Separates the sample's locks and records from other keys in the same Redis. */
  keyPrefix: 'lock-sample:',
  port: Number(process.env.PORT ?? 3000),
  instance: process.env.INSTANCE ?? String(process.pid),
};
