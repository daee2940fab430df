import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { installIfMissing, ROOT } from '../harness/install.ts';
import { requireRedisBinary } from '../harness/redis/binary.ts';

installIfMissing();
requireRedisBinary();

const { status } = spawnSync(
  process.execPath,
  [
    '--experimental-vm-modules',
    '--disable-warning=ExperimentalWarning',
    join(ROOT, 'node_modules/jest/bin/jest.js'),
    ...process.argv.slice(2),
  ],
  { cwd: ROOT, stdio: 'inherit' },
);
process.exit(status ?? 1);
