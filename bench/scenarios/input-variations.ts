// Inputs that differ from those of the rows with targets, to show whether the results generalize.
import { defineBenchmark } from '../harness/benchmark.ts';
import { CONNECTION_COUNT, measureRequestRate } from '../harness/load-generator.ts';
import { defineCycleBenchmark, EXCLUSIVE_LOCK, THROUGHPUT_METRIC } from './cycles.ts';
import { PEERS, WITH_LOCK } from './variants.ts';

export const INPUT_VARIATIONS = [
  // redlock-universal rejects keys longer than 512 characters.
  defineCycleBenchmark({
    name: 'long-keys',
    rows: 'Keys of 500 characters',
    prefix: 'order:'.padEnd(494, 'x'),
  }),
  defineCycleBenchmark({
    name: 'non-ascii-keys',
    rows: 'Non-ASCII keys',
    prefix: 'заказ:注文:🔒:',
  }),
  defineCycleBenchmark({
    name: 'mixed-ttls',
    rows: 'Different TTL per caller',
    specs: Array.from({ length: 256 }, (_, i) => ({ ttlMs: 10_000 + i * 137 })),
  }),
  defineCycleBenchmark({
    name: 'free-wait',
    rows: 'Waiting enabled, no contention',
    specs: [{ shouldWait: true }],
  }),
  defineCycleBenchmark({
    name: 'mixed-modes',
    rows: [
      [
        'Write, read and semaphore in one tick',
        { ...WITH_LOCK, input: { specs: [{}, { mode: 'read' }, { permits: 5 }] } },
      ],
    ],
    references: EXCLUSIVE_LOCK,
  }),
  defineBenchmark({
    name: 'sockets',
    measure: async ({ workers: [worker], durationSeconds }) => ({
      perSecond: await measureRequestRate(
        await worker.run('serveSockets'),
        durationSeconds,
        (id) => `order:${id}`,
      ),
    }),
    rows: [
      {
        ...THROUGHPUT_METRIC,
        label: `Requests from ${CONNECTION_COUNT} sockets`,
        subject: WITH_LOCK,
        references: PEERS,
      },
    ],
  }),
];
