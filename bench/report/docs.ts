import assert from 'node:assert/strict';
import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus, machine, type } from 'node:os';
import { join } from 'node:path';
import { ROOT } from '../../harness/install.ts';
import type { Topology } from '../harness/topologies.ts';
import type { ReportRow, Settings } from '../harness/scenario.ts';
import { renderChart } from './chart.ts';
import { formatTable } from './table.ts';

const RESULTS_PATTERN = /(?<=<!-- results -->).*(?=<!-- \/results -->)/s;
const ROOT_PACKAGES = ['@nestjs/core', 'ioredis'];
const PEER_PACKAGES = [
  'redis-semaphore',
  '@verrou/core',
  '@sesamecare-oss/redlock',
  'redlock-universal',
  'murlock',
];

async function describePackage(directory: string, name: string): Promise<string> {
  const manifest = await readFile(
    join(ROOT, directory, 'node_modules', name, 'package.json'),
    'utf8',
  );
  return `${name} ${(JSON.parse(manifest) as { version: string }).version}`;
}

/** The hardware, the versions and the settings. */
export async function describeRun(
  { servers }: Topology,
  { roundCount, durationSeconds }: Settings,
) {
  const versions = await Promise.all([
    ...ROOT_PACKAGES.map((name) => describePackage('.', name)),
    ...PEER_PACKAGES.map((name) => describePackage('bench', name)),
  ]);
  return [
    `Measured on ${availableParallelism()} cores (${cpus()[0]?.model}, ${type()} ${machine()}),`,
    `in ${roundCount} rounds of ${durationSeconds} s, with Node ${process.versions.node},`,
    `Redis ${await servers[0]!.getInfoField('redis_version')}, ${versions.join(', ')}.`,
  ].join('\n');
}

export async function writeDocs(rows: ReportRow[], description: string): Promise<void> {
  const pagePath = join(ROOT, 'docs/performance.md');
  const text = await readFile(pagePath, 'utf8');
  assert.match(
    text,
    RESULTS_PATTERN,
    `${pagePath} has no <!-- results --> and <!-- /results --> markers`,
  );
  const results = `\n\n![Each row's ratio and target](performance.svg)\n\n${await formatTable(rows)}\n${description}\n\n`;
  await writeFile(
    pagePath,
    text.replace(RESULTS_PATTERN, () => results),
  );

  const peerRows = rows.filter(({ reference }) =>
    PEER_PACKAGES.some((name) => reference?.label.startsWith(name)),
  );
  await writeFile(join(ROOT, 'docs/performance.svg'), renderChart(peerRows));
}
