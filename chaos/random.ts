import { hash } from 'node:crypto';

/** A seeded PRNG. Each concurrent consumer uses a `fork()`, so timing cannot alter its sequence. */
export class Random {
  readonly #seed: string;
  #drawCount = 0;

  constructor(seed: string) {
    this.#seed = seed;
  }

  fork(name: string | number): Random {
    return new Random(`${this.#seed}/${name}`);
  }

  /** Returns an integer from `min` to `max`, inclusive. */
  nextInt(min: number, max: number): number {
    const bits = hash('sha1', `${this.#seed}#${this.#drawCount++}`, 'buffer').readUInt32BE();
    return min + (bits % (max - min + 1));
  }

  nextBoolean(percent: number): boolean {
    return this.nextInt(1, 100) <= percent;
  }

  pickItem<T>(items: readonly T[]): T {
    return items[this.nextInt(0, items.length - 1)]!;
  }

  /** Samples `count` items without replacement, in random order. */
  sampleItems<T>(items: readonly T[], count: number): T[] {
    const remainingItems = [...items];
    return Array.from({ length: count }, () =>
      remainingItems.splice(this.nextInt(0, remainingItems.length - 1), 1),
    ).flat();
  }

  /** Yields successive permutations of `items`, so that even a short run covers every item. */
  *generateShuffledCycle<T>(items: readonly T[]): Generator<T, never> {
    for (;;) yield* this.sampleItems(items, items.length);
  }
}
