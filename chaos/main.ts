import { randomInt } from 'node:crypto';
import { mkdir, mkdtemp, readFile, rm } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { Readable } from 'node:stream';
import { parseArgs } from 'node:util';
import { installIfMissing, ROOT } from '../harness/install.ts';
import { requireRedisBinary } from '../harness/redis/binary.ts';
import { buildReleasedVersion } from '../harness/released-build.ts';
import { TestProcess } from '../test/support/process.ts';
import { planScenarios } from './plan.ts';
import { formatCount, formatDetails, hasPassed, formatSummary } from './report.ts';
import { getScenarioName, type ScenarioResult, type Scenario } from './scenario.ts';

const SCENARIO_PROCESS_URL = new URL('scenario-process.ts', import.meta.url);
const HISTORY_DIRECTORY = join(ROOT, '.cache/chaos');
const SCENARIO_CONCURRENCY = 4;

const { values } = parseArgs({
  options: {
    short: { type: 'boolean', default: false },
    seed: { type: 'string', default: String(randomInt(1e9)) },
    only: { type: 'string', default: '' },
  },
});

const allScenarios = planScenarios(values.short ? 'short' : 'long', values.seed);
const scenarios = allScenarios.filter((scenario) =>
  getScenarioName(scenario).includes(values.only),
);
if (scenarios.length === 0) {
  console.error(
    `--only ${values.only} matches none of: ${allScenarios.map(getScenarioName).join(', ')}`,
  );
  process.exit(2);
}

installIfMissing();
requireRedisBinary();
if (scenarios.some(({ implementation }) => implementation === 'released')) buildReleasedVersion();
await mkdir(HISTORY_DIRECTORY, { recursive: true });
console.log(`Seed ${values.seed}: ${scenarios.map(getScenarioName).join(', ')}`);

const totals = { faultCount: 0, acquisitionCount: 0, failureCount: 0 };
await Readable.from(scenarios).forEach(runAndReportScenario, { concurrency: SCENARIO_CONCURRENCY });
console.log(
  `${scenarios.length - totals.failureCount} of ${scenarios.length} passed in ${Math.round(process.uptime())} s. ` +
    `Inside the guarantee: ${formatCount(totals.faultCount)} faults, ${formatCount(totals.acquisitionCount)} acquisitions.`,
);
process.exitCode = totals.failureCount > 0 ? 1 : 0;

async function runAndReportScenario(scenario: Scenario): Promise<void> {
  const outputDirectory = await mkdtemp(join(HISTORY_DIRECTORY, `${getScenarioName(scenario)}-`));
  const scenarioProcess = new TestProcess(SCENARIO_PROCESS_URL, {
    args: [JSON.stringify(scenario), outputDirectory],
  });
  if ((await scenarioProcess.exited).code === 0) {
    const result = JSON.parse(
      await readFile(join(outputDirectory, 'result.json'), 'utf8'),
    ) as ScenarioResult;
    if (scenario.schedule === 'guarantee' && scenario.implementation === 'library') {
      totals.faultCount += result.faultRecords.length;
      totals.acquisitionCount += result.acquisitionCount;
    }
    console.log(formatSummary(scenario, result));
    if (hasPassed(scenario, result)) return rm(outputDirectory, { recursive: true });
    console.log(formatDetails(result));
  } else {
    console.log(`FAIL ${getScenarioName(scenario)} could not be run:\n${scenarioProcess.output}`);
  }
  totals.failureCount++;
  const flags = `${values.short ? '--short ' : ''}--seed ${scenario.seed} --only ${getScenarioName(scenario)}`;
  console.log(`     history and logs: ${relative(process.cwd(), outputDirectory)}`);
  console.log(`     reproduce: npm run chaos -- ${flags}`);
}
