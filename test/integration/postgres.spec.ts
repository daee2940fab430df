import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { RedisServer } from '../../harness/redis/server.ts';
import { startPostgres } from '../../harness/servers/postgres.ts';
import { TestProcess } from '../support/process.ts';

const INCREMENT_COUNT = 150;
const resources = new AsyncDisposableStack();
let serverUrls: string[];
let database: pg.Client;
let appUrls: string[];

async function startApp(lockModulePosition: string) {
  const file = new URL('apps/counter.ts', import.meta.url);
  const app = resources.use(
    new TestProcess<string>(file, { args: [...serverUrls, lockModulePosition] }),
  );
  return { app, url: await app.receive() };
}

async function readCounter(): Promise<number> {
  return (await database.query('SELECT value FROM counter')).rows[0].value;
}

/** Asserts that every request returns 201, and resolves with the number of persisted increments. */
async function incrementConcurrently(route: string): Promise<number> {
  const responses = await Promise.all(
    Array.from({ length: INCREMENT_COUNT }, (_, i) =>
      fetch(`${appUrls[i % appUrls.length]}/${route}`, { method: 'POST' }),
    ),
  );
  expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([201]));
  return readCounter();
}

beforeAll(async () => {
  const redis = resources.use(await RedisServer.start());
  const postgres = resources.use(await startPostgres());
  serverUrls = [redis.url, postgres.url];
  database = resources.adopt(new pg.Client(postgres.url), (client) => client.end());
  await database.connect();
  await database.query('CREATE TABLE counter AS SELECT 0 AS value');
  appUrls = (await Promise.all(['first', 'last', 'first'].map(startApp))).map(({ url }) => url);
}, 90_000);
beforeEach(() => database.query('UPDATE counter SET value = 0'));
afterAll(() => resources.disposeAsync());

it.each([
  'transaction-above-lock',
  'lock-above-transaction',
  'transactional-caller',
  'with-lock-scope',
  'typeorm-transactional-above-lock',
  'typeorm-transactional-caller',
])('persists every increment from three processes: %s', async (route) => {
  expect(await incrementConcurrently(route)).toBe(INCREMENT_COUNT);
});

it('loses increments with deferRelease: false (negative control)', async () => {
  expect(await incrementConcurrently('not-deferred')).toBeLessThan(INCREMENT_COUNT);
});

it.each(['first', 'last'])(
  'finishes a cron job on SIGTERM before the pool closes, with RedisLockModule imported %s',
  async (position) => {
    const { app, url } = await startApp(position);
    await fetch(`${url}/start-job`, { method: 'POST', headers: { Connection: 'close' } });
    await app.receive('job started');
    await app.kill('SIGTERM');
    expect([await readCounter(), app.output]).toEqual([2, '']);
  },
);
