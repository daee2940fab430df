// Worker entry point: loads one adapter, and runs the jobs that the parent process sends.
import type { AdapterConfiguration, CreateAdapter, RedisTarget } from '../adapters/lock-adapter.ts';
import { type JobRequest, JOBS, type JobReply } from './jobs.ts';
import { loadFromRoot } from './shared-packages.ts';

const [target, configuration] = JSON.parse(process.argv[2]!) as [RedisTarget, AdapterConfiguration];

loadFromRoot([
  'nestjs-redis-lock',
  '@nestjs/common',
  '@nestjs/core',
  'reflect-metadata',
  'rxjs',
  // Verrou supports ioredis 5 only, which is the copy in bench/.
  ...(configuration.library === 'verrou' ? [] : ['ioredis']),
]);
const { createAdapter } = (await import(`../adapters/${configuration.library}.ts`)) as {
  createAdapter: CreateAdapter;
};
const adapter = await createAdapter(target, configuration);

// An exception in a job terminates the process, which fails the scenario.
process.on('message', async ({ id, job, input }: JobRequest) => {
  const reply: JobReply = { id, output: await JOBS[job](adapter, input as never) };
  process.send!(reply);
});
process.on('disconnect', () => process.exit());
process.send!({ id: 0 });
