import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { ROOT } from '../../harness/install.ts';
import type { AdapterConfiguration, RedisTarget } from '../adapters/lock-adapter.ts';
import type { JobRequest, Jobs, JobReply } from '../worker/jobs.ts';

type Input<Job extends keyof Jobs> =
  Parameters<Jobs[Job]> extends [unknown, infer First] ? [First] : [];

/** A child process that runs jobs on one lock adapter. */
export class Worker {
  readonly ready: Promise<unknown>;

  readonly #child: ChildProcess;
  readonly #exited: Promise<never>;
  readonly #pending = new Map<number, (output: unknown) => void>();
  #lastId = 0;

  /** If `profileName` is set, the process writes a CPU profile on exit. */
  constructor(
    target: RedisTarget,
    configuration: AdapterConfiguration,
    execArgv: string[],
    profileName?: string,
  ) {
    const profilerArgs = [
      '--cpu-prof',
      `--cpu-prof-dir=${join(ROOT, '.cache/profiles')}`,
      `--cpu-prof-name=${profileName}.cpuprofile`,
    ];
    this.#child = fork(
      new URL('../worker/main.ts', import.meta.url),
      [JSON.stringify([target, configuration])],
      {
        execArgv: ['--expose-gc', ...execArgv, ...(profileName ? profilerArgs : [])],
        env: { ...process.env, NODE_COMPILE_CACHE: join(ROOT, '.cache/compiled') },
      },
    );
    this.#child.on('message', ({ id, output }: JobReply) => this.#pending.get(id)?.(output));
    this.#exited = once(this.#child, 'exit').then(([code]) => {
      throw new Error(`The ${configuration.library} worker exited with code ${code}`);
    });
    this.ready = this.#waitForReply(0);
  }

  run<Job extends keyof Jobs>(job: Job, ...[input]: Input<Job>) {
    const request: JobRequest = { id: ++this.#lastId, job, input };
    this.#child.send(request);
    return this.#waitForReply(request.id) as Promise<Awaited<ReturnType<Jobs[Job]>>>;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#child.connected) this.#child.disconnect();
    await this.#exited.catch(() => {});
  }

  #waitForReply(id: number): Promise<unknown> {
    const reply = new Promise((resolve) => this.#pending.set(id, resolve));
    return Promise.race([reply, this.#exited]).finally(() => this.#pending.delete(id));
  }
}
