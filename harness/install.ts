import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

export const ROOT = join(import.meta.dirname, '..');

type Manifest = Partial<Record<'dependencies' | 'devDependencies', Record<string, string>>>;

/** Installs the npm dependencies of `directory` if any is missing. Uses only built-in modules. */
export function installIfMissing(directory = ROOT): void {
  const manifest = JSON.parse(readFileSync(join(directory, 'package.json'), 'utf8')) as Manifest;
  const names = Object.keys({ ...manifest.dependencies, ...manifest.devDependencies });
  if (names.every((name) => existsSync(join(directory, 'node_modules', name, 'package.json'))))
    return;

  console.error('Installing npm dependencies');
  const subcommand = existsSync(join(directory, 'package-lock.json')) ? 'ci' : 'install';
  // Through a shell, because npm is a batch file on Windows.
  const { status } = spawnSync(
    `npm ${subcommand} --include=dev --ignore-scripts --no-audit --no-fund`,
    {
      cwd: directory,
      stdio: 'inherit',
      shell: true,
    },
  );
  if (status !== 0) process.exit(status ?? 1);
}
