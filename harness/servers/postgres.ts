import { execFileSync, spawn } from 'node:child_process';
import { chownSync, globSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { killWithParent, terminate } from '../child-process.ts';
import { HOST, reservePort } from '../redis/port.ts';
import { waitUntil } from '../wait-until.ts';

/** PostgreSQL refuses to run as root. */
const NOBODY = { uid: 65_534, gid: 65_534 };

/** Starts Debian's PostgreSQL on a free loopback port, with a new data directory. */
export async function startPostgres(): Promise<{ url: string } & AsyncDisposable> {
  const [binaryDirectory] = globSync('/usr/lib/postgresql/*/bin');
  if (!binaryDirectory)
    throw new Error('PostgreSQL is missing. Run: sudo apt-get install postgresql');
  await using stack = new AsyncDisposableStack();
  const { port } = stack.adopt(await reservePort(), (reserved) => reserved.release());
  const directory = mkdtempSync(join(tmpdir(), 'redis-lock-postgres-'));
  stack.defer(() => rmSync(directory, { recursive: true, force: true }));
  const isRoot = process.getuid?.() === 0;
  if (isRoot) chownSync(directory, NOBODY.uid, NOBODY.gid);
  const options = { cwd: directory, ...(isRoot && NOBODY) };

  execFileSync(
    join(binaryDirectory, 'initdb'),
    ['-D', '.', '-U', 'test', '-A', 'trust', '--no-sync', '--no-locale'],
    options,
  );
  const args = ['-D', '.', '-h', HOST, '-p', String(port), '-k', directory];
  const child = spawn(join(binaryDirectory, 'postgres'), args, { ...options, stdio: 'ignore' });
  killWithParent(child, directory);
  stack.defer(() => terminate(child, 'SIGINT'));
  await waitUntil(
    () => execFileSync(join(binaryDirectory, 'pg_isready'), ['-h', HOST, '-p', String(port)]),
    { intervalMs: 50 },
  );

  return Object.assign(stack.move(), { url: `postgres://test@${HOST}:${port}/postgres` });
}
