// Each scenario has its own process, so that checking one history cannot block another's proxies.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { runScenario } from './run-scenario.ts';
import type { Scenario } from './scenario.ts';

const [scenario, outputDirectory] = [JSON.parse(process.argv[2]!) as Scenario, process.argv[3]!];
writeFileSync(
  join(outputDirectory, 'result.json'),
  JSON.stringify(await runScenario(scenario, outputDirectory)),
);
// An aborted scenario can still have a fault in progress, which would keep the process alive.
process.exit(0);
