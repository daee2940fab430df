import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TcpProxy } from '../harness/redis/proxy.ts';
import { waitUntil } from '../harness/wait-until.ts';
import { TestProcess } from '../test/support/process.ts';
import { type ProcessLifetime, getMonotonicMs } from './history.ts';
import type { Command, Reply, WorkerSettings } from './worker/protocol.ts';

const WORKER_MAIN_URL = new URL('worker/main.ts', import.meta.url);
const REPLY_WAIT_OPTIONS = { timeoutMs: 25_000, intervalMs: 20 };

/** A worker crashed, or did not reply before the timeout. */
export class WorkerFailureError extends Error {}

/** One app instance and its proxies. Its successive processes are named a0, a1, and so on. */
export class WorkerHandle {
  readonly proxies: TcpProxy[];
  readonly lifetimes: Record<string, ProcessLifetime> = {};

  readonly #settings: WorkerSettings;
  readonly #grantCountsByProcess: Record<string, number> = {};
  #process: TestProcess<Reply> | undefined;
  #processName = '';

  constructor(settings: WorkerSettings, proxies: TcpProxy[]) {
    this.#settings = settings;
    this.proxies = proxies;
  }

  get name(): string {
    return this.#settings.name;
  }

  /** The count in the latest replies, which lags behind the history. */
  get grantCount(): number {
    return Object.values(this.#grantCountsByProcess).reduce((sum, count) => sum + count, 0);
  }

  async start(): Promise<void> {
    const name = (this.#processName = this.name + Object.keys(this.lifetimes).length);
    this.lifetimes[name] = { suspensions: [], stalls: [] };
    this.#process = new TestProcess(WORKER_MAIN_URL, {
      args: [JSON.stringify({ ...this.#settings, name })],
      env: { NO_COLOR: '1' },
    });
    await this.#waitForReply('start');
  }

  async sendCommand(command: Command): Promise<void> {
    this.#assertRunning();
    this.#process!.send(command);
    await this.#waitForReply(command);
  }

  async suspendFor(durationMs: number): Promise<void> {
    const from = getMonotonicMs();
    this.#process!.suspendProcess();
    await sleep(durationMs);
    this.#process!.resumeProcess();
    this.lifetimes[this.#processName]!.suspensions.push({ from, to: getMonotonicMs() });
  }

  async killAndReplace(): Promise<void> {
    this.#assertRunning();
    await this.stop();
    await this.start();
  }

  /** Closes the app, and waits for the process to exit without a signal. */
  async close(): Promise<void> {
    await this.sendCommand('close');
    await waitUntil(() => !this.#process!.isRunning, REPLY_WAIT_OPTIONS).catch(() => {
      throw new WorkerFailureError(`${this.#processName} did not exit after closing its app`);
    });
    if (this.#process!.child.exitCode !== 0) this.#assertRunning();
  }

  async stop(): Promise<void> {
    if (!this.#process) return;
    this.lifetimes[this.#processName]!.endedAt ??= getMonotonicMs();
    await this.#process.kill();
    writeFileSync(
      join(this.#settings.outputDirectory, `${this.#processName}.log`),
      this.#process.output,
    );
  }

  async #waitForReply(command: Reply['to']): Promise<void> {
    const reply = await this.#process!.receive(
      ({ to }) => to === command,
      REPLY_WAIT_OPTIONS,
    ).catch(() => {
      this.#assertRunning();
      throw new WorkerFailureError(
        `${this.#processName} did not reply to "${command}" within ${REPLY_WAIT_OPTIONS.timeoutMs} ms`,
      );
    });
    this.#grantCountsByProcess[this.#processName] = reply.grantCount;
    this.lifetimes[this.#processName]!.stalls = reply.stalls;
  }

  #assertRunning(): void {
    const { isRunning, output } = this.#process!;
    if (!isRunning)
      throw new WorkerFailureError(`${this.#processName} crashed:\n${output.slice(-2000)}`);
  }
}
