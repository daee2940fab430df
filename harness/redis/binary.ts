import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, globSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export interface RedisBinary {
  command: string;
  env: NodeJS.ProcessEnv;
}

const CACHE_DIRECTORY = fileURLToPath(new URL('../../.cache', import.meta.url));
const UNPACKED_DIRECTORY = join(CACHE_DIRECTORY, `redis-${process.arch}`);

const INSTALL_COMMANDS: Partial<Record<NodeJS.Platform, string>> = {
  darwin: 'brew install redis',
  win32: 'wsl --install    (Redis has no Windows build: run this project inside WSL)',
};

let cachedBinary: RedisBinary | undefined;

/**
 * Returns `redis-server` from PATH, or else the distribution's package, unpacked into `.cache/`
 * without root.
 */
export function findRedisBinary(): RedisBinary {
  cachedBinary ??=
    verifyBinary({ command: 'redis-server', env: process.env }) ??
    findUnpackedBinary() ??
    downloadBinary();
  return cachedBinary;
}

function verifyBinary(binary: RedisBinary): RedisBinary | undefined {
  const { status } = spawnSync(binary.command, ['--version'], { env: binary.env });
  return status === 0 ? binary : undefined;
}

function findUnpackedBinary(): RedisBinary | undefined {
  const libraries = globSync('{usr/,}lib/*/*.so*', { cwd: UNPACKED_DIRECTORY });
  const libraryDirectories = new Set(
    libraries.map((library) => join(UNPACKED_DIRECTORY, dirname(library))),
  );
  return verifyBinary({
    command: join(UNPACKED_DIRECTORY, 'usr/bin/redis-server'),
    env: { ...process.env, LD_LIBRARY_PATH: [...libraryDirectories].join(delimiter) },
  });
}

function downloadBinary(): RedisBinary {
  if (spawnSync('apt-get', ['--version']).status !== 0) {
    throw createNotInstalledError(INSTALL_COMMANDS[process.platform] ?? 'sudo dnf install redis');
  }
  console.error('redis-server is not on PATH: unpacking the system package into .cache/');
  mkdirSync(CACHE_DIRECTORY, { recursive: true });
  const stagingDirectory = mkdtempSync(join(CACHE_DIRECTORY, 'staging-'));
  let cause: unknown;
  try {
    // The rename is atomic, so concurrent callers never see a partial tree. Only the first
    // succeeds.
    renameSync(unpackPackages(stagingDirectory), UNPACKED_DIRECTORY);
  } catch (error) {
    cause = error;
  } finally {
    rmSync(stagingDirectory, { recursive: true, force: true });
  }
  const binary = findUnpackedBinary();
  if (!binary) throw createNotInstalledError('sudo apt-get install redis-server', cause);
  return binary;
}

function unpackPackages(stagingDirectory: string): string {
  const [lists, cache, root] = [
    join(stagingDirectory, 'lists'),
    join(stagingDirectory, 'apt'),
    join(stagingDirectory, 'root'),
  ];
  for (const directory of [join(lists, 'partial'), join(cache, 'archives/partial')]) {
    mkdirSync(directory, { recursive: true });
  }
  const runInStaging = (command: string, ...args: string[]) =>
    execFileSync(command, args, { cwd: stagingDirectory, encoding: 'utf8', stdio: 'pipe' });
  const runApt = (...args: string[]) =>
    runInStaging(
      'apt-get',
      '-o',
      `Dir::State::lists=${lists}`,
      '-o',
      `Dir::Cache=${cache}`,
      ...args,
    );

  runApt('update');
  // A dry run lists the dependencies of the package that are not installed.
  const dryRunOutput = runApt('install', '--simulate', '--no-install-recommends', 'redis-server');
  const missingPackages = dryRunOutput.match(/(?<=^Inst )\S+/gm) ?? [];
  runApt('download', ...new Set(['redis-server', 'redis-tools', ...missingPackages]));
  for (const file of globSync('*.deb', { cwd: stagingDirectory }))
    runInStaging('dpkg', '-x', file, root);
  if (!existsSync(join(root, 'usr/bin/redis-server')))
    throw new Error('No redis-server in the package');
  return root;
}

function createNotInstalledError(command: string, cause?: unknown): Error {
  return new Error(`redis-server is not on PATH. Install it with:\n\n  ${command}\n`, { cause });
}

/**
 * For CLI entry points: if Redis is missing, prints the install command and exits, with no stack
 * trace.
 */
export function requireRedisBinary(): void {
  try {
    findRedisBinary();
  } catch (error) {
    const { message, cause } = error as Error;
    if (Error.isError(cause)) console.error(cause.message);
    console.error(message);
    process.exit(1);
  }
}
