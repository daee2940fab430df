import type { CronAppOptions, TickReport } from '../nest/apps/cron.ts';
import { TestProcess } from './process.ts';
import { waitUntil } from '../../harness/wait-until.ts';

/** Instances of the app in `test/nest/apps/cron.ts`. */
export class CronInstances {
  readonly #processes: TestProcess<TickReport>[];

  constructor(optionsList: CronAppOptions[]) {
    const file = new URL('../nest/apps/cron.ts', import.meta.url);
    this.#processes = optionsList.map(
      (options) => new TestProcess(file, { args: [JSON.stringify(options)] }),
    );
  }

  /** Resolves with the number of the first tick that every instance will fire. */
  async waitUntilReady(): Promise<number> {
    await Promise.all(this.#processes.map((child) => child.receive('ready')));
    return Math.floor(Date.now() / 2000) + 2;
  }

  listReports(tick: number): TickReport[] {
    return this.#processes
      .flatMap(({ messages }) => messages)
      .filter((report) => report.tick === tick);
  }

  /** Resolves with the run counts of three ticks, once every instance has reported the last. */
  async countRuns(firstTick: number): Promise<number[]> {
    const ticks = [firstTick, firstTick + 1, firstTick + 2];
    await waitUntil(() => this.listReports(firstTick + 2).length === this.#processes.length);
    return ticks.map((tick) => this.listReports(tick).filter(({ ran }) => ran).length);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#processes.map((child) => child.kill()));
  }
}
