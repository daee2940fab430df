import { setTimeout as sleep } from 'node:timers/promises';
import type { Fault, FaultsByName } from './faults/fault.ts';
import { deleteRevocableKeys, suspendFor, STALL_MS } from './faults/server-faults.ts';
import { LONG_DISCONNECT_FAULTS, BRIEF_FAULTS, LONG_FAULTS } from './faults/worker-faults.ts';
import type { FaultCategory } from './history.ts';
import type { Random } from './random.ts';
import type { ChaosTopology } from './topologies/chaos-topology.ts';

/** Faults that are injected concurrently. The next step starts after full recovery. */
export type FaultStep = { name: string; inject: Fault; category: FaultCategory }[];

export type Schedule = (topology: ChaosTopology, random: Random) => Generator<FaultStep, never>;

function createFaultSampler(random: Random, faults: FaultsByName, category: FaultCategory) {
  const entries = Object.entries(faults).map(([name, inject]) => ({ name, inject, category }));
  const shuffledFaults = random.fork(Object.keys(faults).join()).generateShuffledCycle(entries);
  return (count = 1): FaultStep => Array.from({ length: count }, () => shuffledFaults.next().value);
}

/** Stalls Redis during the release of a key that was deleted and granted to another caller. */
function createDeletionFault(topology: ChaosTopology): Fault {
  return async ({ random }) => {
    const primaries = await topology.listPrimaries();
    await deleteRevocableKeys(primaries);
    await sleep(random.nextInt(30, 100));
    await suspendFor(primaries, STALL_MS);
  };
}

/** Faults within the guarantee: one data loss at a time, with no holder disconnected for long. */
function* generateGuaranteeFaults(
  topology: ChaosTopology,
  random: Random,
): Generator<FaultStep, never> {
  const sampleDataLosses = createFaultSampler(random, topology.dataLossFaults, 'data-loss');
  const sampleTransientFaults = createFaultSampler(random, topology.transientFaults, 'server');
  const [sampleBriefFaults, sampleLongFaults] = [
    createFaultSampler(random, BRIEF_FAULTS, 'worker'),
    createFaultSampler(random, LONG_FAULTS, 'worker'),
  ];
  const sampleToleratedFaults = createFaultSampler(
    random,
    {
      ...topology.toleratedFaults,
      'delete keys': async () => deleteRevocableKeys(await topology.listPrimaries()),
    },
    'tolerated',
  );
  const sampleDeletions = createFaultSampler(
    random,
    { 'delete keys, then stall': createDeletionFault(topology) },
    'server',
  );
  for (;;) {
    yield [...sampleDataLosses(), ...sampleBriefFaults(random.nextInt(0, 2))];
    yield [
      ...sampleTransientFaults(),
      ...sampleLongFaults(),
      ...sampleBriefFaults(random.nextInt(0, 1)),
    ];
    yield [...sampleLongFaults(random.nextInt(1, 2)), ...sampleBriefFaults()];
    yield sampleDeletions();
    yield sampleToleratedFaults();
  }
}

/** Faults that break mutual exclusion for any Redis lock. Only fencing tokens protect the data. */
function* generateOutOfGuaranteeFaults(
  topology: ChaosTopology,
  random: Random,
): Generator<FaultStep, never> {
  const [sampleDataLosses, sampleLongDisconnects] = [
    createFaultSampler(random, topology.dataLossFaults, 'data-loss'),
    createFaultSampler(random, LONG_DISCONNECT_FAULTS, 'worker'),
  ];
  const sampleTotalDataLosses = createFaultSampler(
    random,
    {
      'flush all data': async () =>
        Promise.all((await topology.listPrimaries()).map(({ client }) => client.flushall())),
      'restart every primary twice': async () => {
        const primaries = await topology.listPrimaries();
        await Promise.all(primaries.map((server) => server.restart().then(() => server.restart())));
      },
    },
    'data-loss',
  );
  for (;;) {
    yield [...sampleLongDisconnects(), ...sampleDataLosses()];
    yield [...sampleLongDisconnects(), ...sampleTotalDataLosses()];
  }
}

/** The fault within the guarantee that most reliably exposes a lock with no restart grace period. */
function* generateRebootFaults(topology: ChaosTopology): Generator<FaultStep, never> {
  for (;;)
    yield [{ name: 'reboot', inject: topology.dataLossFaults['reboot']!, category: 'data-loss' }];
}

export const SCHEDULES = {
  guarantee: generateGuaranteeFaults,
  beyond: generateOutOfGuaranteeFaults,
  reboots: generateRebootFaults,
} satisfies Record<string, Schedule>;
