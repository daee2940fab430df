import { TopologyPool } from './harness/topologies.ts';
import type { ReportRow } from './harness/scenario.ts';
import { parseOptions } from './options.ts';
import { describeRun, writeDocs } from './report/docs.ts';
import { formatProgressLine, formatTable } from './report/table.ts';
import { SCALE } from './scenarios/scale.ts';
import { THROUGHPUT } from './scenarios/throughput.ts';
import { NEST_OVERHEAD } from './scenarios/nest-overhead.ts';
import { INPUT_VARIATIONS } from './scenarios/input-variations.ts';
import { CONTENTION } from './scenarios/contention.ts';

const options = parseOptions([
  ...THROUGHPUT,
  ...NEST_OVERHEAD,
  ...CONTENTION,
  ...INPUT_VARIATIONS,
  ...SCALE,
]);
await using topologies = new TopologyPool();

const rows: ReportRow[] = [];
const failedScenarios: string[] = [];
for (const scenario of options.scenarios) {
  const startedAt = performance.now();
  try {
    const results = await scenario.run(await topologies.get(scenario.topology), options);
    rows.push(...results);
    console.error(`${scenario.name} (${Math.round((performance.now() - startedAt) / 1000)} s)`);
    for (const row of results) console.error(`  ${formatProgressLine(row)}`);
  } catch (error) {
    failedScenarios.push(scenario.name);
    console.error(`${scenario.name} failed:`, error);
  }
}

const description = await describeRun(await topologies.get('single'), options);
console.log(`\n${await formatTable(rows)}\n${description}`);
if (options.shouldProfile) console.log('The CPU profiles are in .cache/profiles/.');
if (failedScenarios.length > 0) {
  console.error(`Failed: ${failedScenarios.join(', ')}`);
  process.exitCode = 1;
} else if (options.shouldWriteDocs) {
  await writeDocs(rows, description);
}
