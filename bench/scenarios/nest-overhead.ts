import { defineBenchmark, type Trial } from '../harness/benchmark.ts';
import { measureRequestRate } from '../harness/load-generator.ts';
import { defineCycleBenchmark, THROUGHPUT_METRIC } from './cycles.ts';
import { DECORATOR, MURLOCK } from './variants.ts';

/** Express needs a longer JIT warm-up than a lock, and these rows measure small differences. */
const HTTP_DURATION_MULTIPLIER = 3;

function createRouteMeasurement(route: string) {
  return async ({ workers: [worker], durationSeconds }: Trial<never>) => {
    const createRequest = (id: number) => `GET /${route}/${id} HTTP/1.1\r\nHost: bench\r\n\r\n`;
    const perSecond = await measureRequestRate(
      await worker.run('serveHttp'),
      durationSeconds,
      createRequest,
    );
    return { perSecond, microseconds: 1e6 / perSecond };
  };
}

export const NEST_OVERHEAD = [
  defineCycleBenchmark({
    name: 'decorator',
    rows: [['256 callers, @DistributedLock', DECORATOR]],
    references: [MURLOCK],
    targetRatio: 5,
  }),
  defineBenchmark({
    name: 'http-locked',
    durationMultiplier: HTTP_DURATION_MULTIPLIER,
    baseline: { label: 'no lock library', library: 'no-lock' },
    shouldSubtractBaseline: true,
    measure: createRouteMeasurement('locked'),
    rows: [
      {
        label: 'Overhead per HTTP request',
        metric: 'microseconds',
        unit: ' µs',
        better: 'lower',
        subject: DECORATOR,
        references: [MURLOCK],
        targetRatio: 2,
      },
    ],
  }),
  defineBenchmark({
    name: 'http-plain',
    durationMultiplier: HTTP_DURATION_MULTIPLIER,
    measure: createRouteMeasurement('plain'),
    rows: [
      {
        ...THROUGHPUT_METRIC,
        label: 'Route without a lock',
        subject: DECORATOR,
        references: [{ label: 'no-op interceptor', library: 'no-lock', api: 'empty-interceptor' }],
        targetRatio: 0.95,
      },
    ],
  }),
];
