import { RedisServer } from '../../harness/redis/server.ts';
import { AppProcess } from './app-process.ts';
import { runDemo } from './demo.ts';

/** Runs three instances until Ctrl-C. Starts a Redis server if `redisUrl` is not set. */
export async function launchSample(redisUrl: string | undefined): Promise<void> {
  // Uses `on` rather than `once`: under npm, one Ctrl-C delivers SIGINT twice.
  const interrupted = new Promise((resolve) =>
    process.on('SIGINT', resolve).on('SIGTERM', resolve),
  );

  await using redis = redisUrl ? undefined : await RedisServer.start();
  const url = redis?.url ?? redisUrl!;
  await using a = new AppProcess('A', url);
  await using b = new AppProcess('B', url);
  await using c = new AppProcess('C', url);

  const serve = async () => {
    await Promise.all([a.waitUntilReady(), b.waitUntilReady(), c.waitUntilReady()]);
    // REDIS_URL can contain a password, so it is not printed.
    console.log(`\nThree instances of the sample app share ${redis?.url ?? 'REDIS_URL'}`);
    await runDemo([a, b, c]);
    console.log(`
Try it:
  curl -X POST ${a.url}/reports/daily & curl -i -X POST ${b.url}/reports/daily
  curl -X POST ${a.url}/users/1/points
  curl -X POST '${b.url}/accounts/1/transfer?to=2&amount=5'
  curl ${c.url}/locks/leader
  curl ${c.url}/health
  curl ${c.url}/metrics

Serving until Ctrl-C`);
    for (const instance of [a, b, c]) instance.shouldEchoLog = true;
    await interrupted;
  };
  await Promise.race([serve(), interrupted, a.exited, b.exited, c.exited]);
}
