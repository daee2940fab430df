import { spawnSync } from 'node:child_process';
import { ROOT } from './install.ts';

/** Runs `command` in a shell and returns stdout. On failure, the error includes stdout and stderr. */
export function runCommand(command: string, cwd = ROOT): string {
  const { status, stdout, stderr } = spawnSync(command, { cwd, shell: true, encoding: 'utf8' });
  if (status !== 0)
    throw new Error(
      `Command failed with exit code ${status} in ${cwd}: ${command}\n${stdout}${stderr}`,
    );
  return stdout;
}
