import { parseArgs } from 'node:util';
import type { Scenario, Settings } from './harness/scenario.ts';

const USAGE = `npm run bench -- [options]

  --only <a,b>    Run these scenarios
  --rounds <n>    Measured rounds per variant (default 3)
  --seconds <s>   Duration of a round (default 0.6)
  --alone         Skip the other libraries
  --profile       As --alone, and write a CPU profile of each process to .cache/profiles/
  --write         Write the results of a full run to docs/performance.md and its chart
`;

export interface Options extends Settings {
  scenarios: Scenario[];
  shouldWriteDocs: boolean;
}

export function parseOptions(scenarios: Scenario[]): Options {
  const usage = `${USAGE}\nScenarios: ${scenarios.map(({ name }) => name).join(', ')}`;
  const exitWithUsage = (message: string): never => {
    console.error(`${message}\n\n${usage}`);
    return process.exit(2);
  };
  const { values } = parseArgs({
    options: {
      only: { type: 'string' },
      rounds: { type: 'string', default: '3' },
      seconds: { type: 'string', default: '0.6' },
      alone: { type: 'boolean', default: false },
      profile: { type: 'boolean', default: false },
      write: { type: 'boolean', default: false },
      help: { type: 'boolean' },
    },
  });
  if (values.help) {
    console.log(usage);
    process.exit();
  }

  const { only, profile: shouldProfile, write: shouldWriteDocs } = values;
  const roundCount = Number(values.rounds);
  const durationSeconds = Number(values.seconds);
  const shouldSkipPeers = values.alone || shouldProfile;
  if (!Number.isInteger(roundCount) || roundCount < 1) {
    exitWithUsage(`--rounds must be a positive integer (received "${values.rounds}").`);
  }
  if (!Number.isFinite(durationSeconds) || durationSeconds <= 0) {
    exitWithUsage(`--seconds must be a positive number (received "${values.seconds}").`);
  }
  if (shouldWriteDocs && (shouldSkipPeers || only)) {
    exitWithUsage('--write replaces every row, so it excludes --only, --alone and --profile.');
  }
  const findScenario = (name: string) =>
    scenarios.find((scenario) => scenario.name === name) ??
    exitWithUsage(`--only: unknown scenario "${name}".`);
  return {
    scenarios: only?.split(',').map(findScenario) ?? scenarios,
    roundCount,
    durationSeconds,
    shouldSkipPeers,
    shouldProfile,
    shouldWriteDocs,
  };
}
