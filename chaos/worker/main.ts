import { once } from 'node:events';
import { getMonotonicMs, openRecorder, type TimeSpan } from '../history.ts';
import { Random } from '../random.ts';
import { JobRunner } from './job-runner.ts';
import type { Command, Reply, WorkerSettings } from './protocol.ts';
import { createSetNxAdapter } from './set-nx-adapter.ts';
import { generateJob, type Job, WORKLOAD_GROUPS } from './workload.ts';

const MIN_STALL_MS = 100;

const settings = JSON.parse(process.argv[2]!) as WorkerSettings;
const { name, seed, outputDirectory, implementation, connection, ttlScale } = settings;

const isSetNx = implementation === 'set-nx' && 'redis' in connection;
const adapter = isSetNx
  ? createSetNxAdapter(connection.redis)
  : await (await import('./library-adapter.ts')).createLibraryAdapter(settings);
const jobRunner = new JobRunner(adapter, openRecorder(outputDirectory, name));

function adaptJob(job: Job): Job {
  // The SET NX lock supports only a single key with a fixed lease.
  if (isSetNx) return { ...job, method: 'getLock', keys: [job.keys[0]!], nesting: undefined };
  return { ...job, ttlMs: job.ttlMs * ttlScale };
}

const isExclusiveOnly = isSetNx || 'quorum' in connection;

for (const [index, group] of WORKLOAD_GROUPS.entries()) {
  if (group.usesSharedLocks && isExclusiveOnly) continue;
  for (let callerIndex = 0; callerIndex < group.callerCount; callerIndex++) {
    const random = new Random(seed).fork(`${name}/${index}/${callerIndex}`);
    jobRunner.startCaller(group, random, () => adaptJob(generateJob(group, random)));
  }
}

const stalls: TimeSpan[] = [];
let lastTickAt = getMonotonicMs();
setInterval(() => {
  const from = lastTickAt;
  lastTickAt = getMonotonicMs();
  if (lastTickAt - from > MIN_STALL_MS) stalls.push({ from, to: lastTickAt });
}, 20).unref();

const sendReply = (to: Reply['to']) =>
  process.send!({ to, grantCount: jobRunner.grantCount, stalls } satisfies Reply);
const commandHandlers: Record<Command, () => Promise<unknown>> = {
  progress: () => once(jobRunner, 'grant'),
  block: () => jobRunner.blockNextHandoff(),
  drain: () => jobRunner.drain(),
  close: () => adapter.close(),
};

process.on('message', async (command: Command) => {
  await commandHandlers[command]();
  sendReply(command);
  // Once IPC is disconnected, only a leaked connection or timer can keep the process alive.
  if (command === 'close') process.disconnect?.();
});
sendReply('start');
