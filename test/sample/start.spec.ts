import { execFileSync } from 'node:child_process';
import { describe, expect, it } from '@jest/globals';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';

/** Maps the PID of every live process to its parent PID. Zombie processes are excluded. */
function getParentPids(): Map<number, number> {
  const table = execFileSync('ps', ['-A', '-o', 'pid=,ppid=,stat='], { encoding: 'utf8' });
  const rows = table.matchAll(/^\s*(\d+)\s+(\d+)\s+[^Z\s]/gm);
  return new Map(rows.map(([, pid, parentPid]) => [Number(pid), Number(parentPid)]));
}

describe('npm start', () => {
  it('runs the demo, serves its routes, and leaves no child process after SIGINT', async () => {
    await using launcher = new TestProcess(new URL('../../scripts/start.ts', import.meta.url), {
      env: { REDIS_URL: '' },
    });
    await waitUntil(() => launcher.output.includes('Serving until Ctrl-C') || !launcher.isRunning, {
      timeoutMs: 150_000,
    });

    const report = launcher.output;
    expect(report).toMatch(/without the lock: +\d+ kept, [1-9]\d* lost/);
    expect(report).toContain('with @DistributedLock: 60 kept, 0 lost');
    expect(report).toContain('A answered 201, B answered 409');
    expect(report).toMatch(/B logged: WARN.*report:daily/);
    expect(/getLock.*\n(.*)/.exec(report)?.[1]?.match(/\d+/g)?.sort()).toEqual([
      '201',
      '409',
      '409',
    ]);
    expect(report).toContain('60 done; the accounts held 2000 before and 2000 after');
    expect(report).toMatch(/the last tick ran on [ABC]; the leader is [ABC]\n/);

    const findPrintedUrl = (path: string) => new RegExp(`http://\\S+${path}`).exec(report)![0];
    const fetchJson = async (url: string, method = 'GET') => (await fetch(url, { method })).json();
    expect(await fetchJson(findPrintedUrl('/health'))).toMatchObject({
      info: { locks: { status: 'up' } },
    });
    expect(await fetchJson(findPrintedUrl('/locks/leader'))).toMatchObject({
      mode: 'write',
      holders: [{ owner: expect.any(String) }],
    });
    expect(await fetchJson(findPrintedUrl("/transfer[^']+"), 'POST')).toEqual([
      { id: 1, balance: 935 },
      { id: 2, balance: 1065 },
    ]);
    const metrics = await (await fetch(new URL('/metrics', findPrintedUrl('/accounts')))).text();
    expect(metrics).toMatch(/^lock_wait_seconds_count [1-9]/m);
    expect(metrics).toMatch(/^lock_hold_seconds_count [1-9]/m);
    expect(metrics).toMatch(/^lock_skipped_total [1-9]/m);
    expect(metrics).toMatch(/^lock_lost_total 0$/m);

    const children = [...getParentPids()].filter(([, parentPid]) => parentPid === launcher.pid);
    // At least three app instances and Redis.
    expect(children.length).toBeGreaterThanOrEqual(4);
    await launcher.kill('SIGINT');
    expect(await launcher.exited).toEqual({ code: 0, signal: null });
    await waitUntil(() => {
      const liveProcesses = getParentPids();
      return children.every(([pid]) => !liveProcesses.has(pid));
    });
  }, 180_000);
});
