import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { killWithParent, terminate } from '../../harness/child-process.ts';
import { ROOT } from '../../harness/install.ts';
import { waitUntil } from '../../harness/wait-until.ts';

/** One process of the sample app, on a free port. */
export class AppProcess {
  readonly name: string;
  readonly log: string[] = [];
  /** Rejects with the log when the process exits. */
  readonly exited: Promise<never>;
  /** Set by `waitUntilReady()`. */
  url = '';
  /** Whether new output lines are printed instead of appended to `log`. */
  shouldEchoLog = false;

  readonly #child: ChildProcess;

  constructor(name: string, redisUrl: string) {
    const child = spawn(process.execPath, [join(ROOT, 'sample-app/dist/main.js')], {
      env: { ...process.env, REDIS_URL: redisUrl, INSTANCE: name, PORT: '0', NO_COLOR: '1' },
      stdio: ['ignore', 'pipe', 'pipe'],
      // A separate process group does not receive Ctrl-C, so the launcher can stop the instances
      // before Redis.
      detached: true,
    });
    killWithParent(child);
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', (line) => {
        if (this.shouldEchoLog) console.log(`${name} | ${line}`);
        else this.log.push(line);
      });
    }
    this.name = name;
    this.#child = child;
    this.exited = once(child, 'close').then(() => {
      throw new Error(`Instance ${name} exited:\n${this.log.join('\n')}`);
    });
  }

  /** Resolves with the first match of `pattern` in the log. */
  waitForLog(pattern: RegExp): Promise<string> {
    return waitUntil(() => pattern.exec(this.log.join('\n'))?.[0], { timeoutMs: 60_000 });
  }

  async waitUntilReady(): Promise<void> {
    this.url = await this.waitForLog(/(?<=Listening on )\S+/);
    try {
      await waitUntil(() => this.get('/health'), { intervalMs: 200 });
    } catch (error) {
      const message = `Instance ${this.name} failed its health check:\n${this.log.slice(-5).join('\n')}`;
      throw new Error(message, { cause: error });
    }
  }

  async get<T>(path: string): Promise<T> {
    const response = await fetch(this.url + path);
    if (!response.ok) throw new Error(`GET ${path}: ${response.status} ${await response.text()}`);
    return (await response.json()) as T;
  }

  /** Resolves with the HTTP status code. */
  async post(path: string): Promise<number> {
    const response = await fetch(this.url + path, { method: 'POST' });
    await response.bytes();
    return response.status;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return terminate(this.#child, 'SIGTERM');
  }
}
