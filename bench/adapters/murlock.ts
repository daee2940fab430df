import { MurLock, MurLockModule } from 'murlock';
import { POLL_INTERVAL_MS, type CreateAdapter, TTL_MS } from './lock-adapter.ts';
import { createNestAdapter } from './nest-app.ts';

export const createAdapter: CreateAdapter = ({ urls: [url] }) => {
  const module = MurLockModule.forRoot({
    redisOptions: { url },
    wait: POLL_INTERVAL_MS,
    maxAttempts: 1,
    // The least verbose level: 'none' passes every message to the logger.
    logLevel: 'error',
    lockKeyPrefix: 'custom',
  });
  return createNestAdapter({ imports: [module] }, [MurLock(TTL_MS, '0') as MethodDecorator]);
};
