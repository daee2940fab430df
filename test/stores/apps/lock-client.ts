import { locks } from './locks.ts';

// Each message starts `count` acquisitions. The leases are never released.
process.on('message', ({ count, ttl }: { count: number; ttl: string }) => {
  for (let i = 0; i < count; i++)
    void locks.acquire('k', { wait: Infinity, ttl }).then(() => process.send!('locked'));
});
await locks.ping();
process.send!('ready');
