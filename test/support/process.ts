import { type ChildProcess, fork, type Serializable } from 'node:child_process';
import { isRunning, killWithParent, terminate } from '../../harness/child-process.ts';
import { waitUntil, type WaitOptions } from '../../harness/wait-until.ts';

const SWC_HOOKS_URL = new URL('../../scripts/swc-hooks.ts', import.meta.url).href;

export interface TestProcessOptions {
  args?: string[];
  env?: NodeJS.ProcessEnv;
  /** Flags for Node itself, such as `--expose-gc`. */
  execArgv?: string[];
}

/**
 * Runs a TypeScript file, which may use decorators, in a child process that reports with
 * `process.send()`.
 * The process is killed when its parent exits.
 *
 *     await using holder = new TestProcess(new URL('holder.ts', import.meta.url), { args: [url] });
 *     await holder.receive('locked');
 */
export class TestProcess<Message = unknown> {
  readonly child: ChildProcess;
  /** All messages from the process, in order. */
  readonly messages: Message[] = [];
  /** Resolves once the process has ended and its output is complete. */
  readonly exited: Promise<{ code: number | null; signal: NodeJS.Signals | null }>;
  /** Accumulated standard output and standard error. */
  output = '';

  readonly #receivedIndexes = new Set<number>();
  #isClosed = false;

  constructor(file: URL | string, { args = [], env, execArgv = [] }: TestProcessOptions = {}) {
    this.child = fork(file, args, {
      execArgv: ['--import', SWC_HOOKS_URL, ...execArgv],
      env: { ...process.env, ...env },
      silent: true,
    });
    killWithParent(this.child);
    this.child.on('message', (message) => this.messages.push(message as Message));
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream?.setEncoding('utf8').on('data', (text: string) => (this.output += text));
    }
    this.exited = new Promise((resolve) => {
      this.child.once('close', (code, signal) => {
        this.#isClosed = true;
        resolve({ code, signal });
      });
    });
  }

  get pid(): number {
    return this.child.pid!;
  }

  get isRunning(): boolean {
    return isRunning(this.child);
  }

  send(message: Serializable): void {
    this.child.send(message);
  }

  /**
   * Resolves with the first unread message that equals or satisfies `match` (default: any message).
   * Rejects with the process's output if it exits or the timeout elapses first.
   */
  async receive(
    match: string | ((message: Message) => boolean) = () => true,
    options?: WaitOptions,
  ): Promise<Message> {
    const isMatch = typeof match === 'string' ? (message: unknown) => message === match : match;
    const findMessageIndex = () =>
      this.messages.findIndex((m, i) => !this.#receivedIndexes.has(i) && isMatch(m));
    await waitUntil(() => findMessageIndex() >= 0 || this.#isClosed, {
      intervalMs: 2,
      ...options,
    }).catch(() => {});
    const index = findMessageIndex();
    if (index < 0) {
      const state = this.#isClosed ? 'ended' : 'is still running';
      throw new Error(`No message ${match.toString()}; the process ${state}.\n${this.output}`);
    }
    this.#receivedIndexes.add(index);
    return this.messages[index] as Message;
  }

  suspendProcess(): void {
    this.child.kill('SIGSTOP');
  }

  resumeProcess(): void {
    this.child.kill('SIGCONT');
  }

  /** Sends `signal` (default: SIGKILL) and resolves once the process has exited. Idempotent. */
  kill(signal?: NodeJS.Signals): Promise<void> {
    return terminate(this.child, signal);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }
}
