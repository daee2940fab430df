import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';

/**
 * Kills `child` and removes `directory` if this process exits first. An exit handler runs neither
 * on SIGKILL nor inside Jest, so a watchdog shell waits for EOF on a pipe from this process.
 */
export function killWithParent(child: ChildProcess, directory = ''): void {
  if (child.pid === undefined) return;
  const script = 'read _ || { kill -9 "$1"; [ -z "$2" ] || rm -rf "$2"; }';
  const watchdog = spawn('sh', ['-c', script, 'watchdog', String(child.pid), directory], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  watchdog.on('error', () => process.once('exit', () => child.kill('SIGKILL')));
  watchdog.stdin.on('error', () => {});
  watchdog.unref();
  (watchdog.stdin as Socket).unref();
  child.once('exit', () => watchdog.stdin.end('\n'));
}

export function isRunning(child: ChildProcess): boolean {
  return child.pid !== undefined && child.exitCode === null && child.signalCode === null;
}

/** Sends `signal` and resolves once `child` has exited. Idempotent. */
export async function terminate(
  child: ChildProcess,
  signal: NodeJS.Signals = 'SIGKILL',
): Promise<void> {
  if (!isRunning(child)) return;
  child.kill(signal);
  await once(child, 'exit');
}
