// Checks the package as users install it: from a tarball or a git URL, outside this checkout.
import { globSync, mkdtempDisposableSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import manifest from '../package.json' with { type: 'json' };
import { checkConsumer, type Consumer } from './package/consumer.ts';
import { RedisServer } from '../harness/redis/server.ts';
import { startCluster, startSentinel } from '../harness/redis/topologies.ts';
import { runCommand } from '../harness/run-command.ts';

using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), 'check-package-'));

runCommand(`npm pack --pack-destination "${temporaryDirectory.path}"`);
const tarball = globSync(join(temporaryDirectory.path, '*.tgz'))[0]!;
runCommand(`npx --no -- publint --strict "${tarball}"`);
runCommand(`npx --no -- attw --profile esm-only "${tarball}"`);
console.log('ok  publint and attw');

// A temporary repository, so that uncommitted changes are checked too.
const repository = join(temporaryDirectory.path, 'library.git');
const git = `git --git-dir="${repository}" --work-tree=. -c user.name=check -c user.email=check@localhost`;
runCommand(
  `git init --bare "${repository}" && ${git} add . && ${git} commit --no-gpg-sign -m check`,
);

/** Pins each peer to the minimum version of the first (0) or last (-1) alternative in its range. */
function getMinimumPeerVersions(alternativeIndex: 0 | -1): Record<string, string> {
  const pins = Object.entries(manifest.peerDependencies).map(([name, range]) => [
    name,
    range.match(/\d+\.\d+\.\d+/g)!.at(alternativeIndex)!,
  ]);
  return Object.fromEntries(pins);
}

const packed = {
  source: pathToFileURL(tarball).href,
  typescript: '^6',
  commonjs: 'nodenext',
} as const;
const consumers: Consumer[] = [
  { ...packed, title: 'packed, the newest peers', peers: manifest.peerDependencies },
  {
    ...packed,
    title: 'from a git URL, the newest peers',
    source: `git+${pathToFileURL(repository).href}`,
    peers: manifest.peerDependencies,
    typescript: '^7',
  },
  {
    ...packed,
    title: 'packed, the minimum versions of the newest majors',
    peers: getMinimumPeerVersions(-1),
  },
  // Uses the compiler settings of the first Nest 11 projects.
  {
    ...packed,
    title: 'packed, the oldest peers',
    peers: getMinimumPeerVersions(0),
    typescript: '~5.7',
    commonjs: 'commonjs',
  },
];

await using redis = await RedisServer.start();
await using sentinel = await startSentinel({ downAfterMs: 30_000 });
await using cluster = await startCluster({ nodeTimeoutMs: 30_000 });
const servers = { url: redis.url, sentinel: sentinel.options, cluster: cluster.nodes };

for (const [i, consumer] of consumers.entries()) {
  await checkConsumer(consumer, join(temporaryDirectory.path, `app-${i}`), servers);
  const { '@nestjs/core': nest, ioredis } = consumer.peers;
  console.log(`ok  ${consumer.title}: Nest ${nest}, ioredis ${ioredis}`);
}
