import { waitUntil } from '../../harness/wait-until.ts';
import type { AppProcess } from './app-process.ts';

type Instances = [AppProcess, AppProcess, AppProcess];

interface JobStatus {
  leading: boolean;
  cleanups: { instance: string; at: string }[];
}

const REQUEST_COUNT = 60;
const CRON_PERIOD_MS = 5000;

/** Runs each demo step against `instances`, and prints its results. */
export async function runDemo(instances: Instances): Promise<void> {
  for (const runStep of [
    demonstrateUpdates,
    demonstrateSkippedHandler,
    demonstrateGetLock,
    demonstrateTransfers,
    demonstrateJobs,
  ]) {
    console.log(`\n${(await runStep(instances)).join('\n  ')}`);
  }
}

async function demonstrateUpdates(instances: Instances): Promise<string[]> {
  const getPoints = async () => (await instances[0].get<{ points: number }>('/users/1')).points;
  const describeUpdates = async (route: string) => {
    const before = await getPoints();
    const successCount = await postConcurrently(instances, () => `/users/1/${route}`);
    const persistedCount = (await getPoints()) - before;
    return `${persistedCount} kept, ${successCount - persistedCount} lost`;
  };
  return [
    `${REQUEST_COUNT} concurrent updates of one user`,
    `without the lock:      ${await describeUpdates('points-unlocked')}`,
    `with @DistributedLock: ${await describeUpdates('points')}`,
  ];
}

async function demonstrateSkippedHandler([a, b]: Instances): Promise<string[]> {
  const firstRequest = a.post('/reports/daily');
  await waitUntil(() => b.get('/locks/report:daily'));
  const [statusA, statusB] = await Promise.all([firstRequest, b.post('/reports/daily')]);
  return [
    'A decorated handler, called on B while A runs it',
    `A answered ${statusA}, B answered ${statusB}`,
    `B logged: ${await b.waitForLog(/WARN.*report:daily.*/)}`,
  ];
}

async function demonstrateGetLock(instances: Instances): Promise<string[]> {
  const outcomes = instances.map(async (instance) => {
    return `${instance.name} answered ${await instance.post('/invoices')}`;
  });
  return [
    'The classic getLock() in a service, called on all three',
    (await Promise.all(outcomes)).join(', '),
  ];
}

async function demonstrateTransfers(instances: Instances): Promise<string[]> {
  const getBalance = async (id: number) =>
    (await instances[0].get<{ balance: number }>(`/accounts/${id}`)).balance;
  const getTotalBalance = async () => (await getBalance(1)) + (await getBalance(2));
  const before = await getTotalBalance();
  const successCount = await postConcurrently(instances, (i) =>
    i % 2 === 0 ? '/accounts/1/transfer?to=2&amount=7' : '/accounts/2/transfer?to=1&amount=5',
  );
  return [
    `${REQUEST_COUNT} transfers in both directions, each locking two accounts`,
    `${successCount} done; the accounts held ${before} before and ${await getTotalBalance()} after`,
  ];
}

async function demonstrateJobs(instances: Instances): Promise<string[]> {
  const statuses = await waitUntil(async () => {
    const all = await Promise.all(instances.map((instance) => instance.get<JobStatus>('/jobs')));
    return all.some(({ leading }) => leading) && all[0]!.cleanups.length > 0 && all;
  });
  const { cleanups } = statuses[0]!;
  const getTickIndex = (at: string) => Math.floor(Date.parse(at) / CRON_PERIOD_MS);
  const runs = cleanups.filter(({ at }) => getTickIndex(at) === getTickIndex(cleanups[0]!.at));
  const leaders = instances.filter((_, i) => statuses[i]!.leading);
  return [
    'A cron job and a leader, declared on all three',
    `the last tick ran on ${runs.map(({ instance }) => instance).join(' and ')}; ` +
      `the leader is ${leaders.map(({ name }) => name).join(' and ')}`,
  ];
}

/** Sends `REQUEST_COUNT` concurrent POSTs round-robin. Resolves with the number that succeeded. */
async function postConcurrently(
  instances: Instances,
  getPath: (i: number) => string,
): Promise<number> {
  const statuses = await Promise.all(
    Array.from({ length: REQUEST_COUNT }, (_, i) =>
      instances[i % instances.length]!.post(getPath(i)),
    ),
  );
  return statuses.filter((status) => status === 201).length;
}
