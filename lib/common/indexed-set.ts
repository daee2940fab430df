/** An item that is in at most one `IndexedSet` at a time. Only that set writes `setIndex`. */
export interface IndexedSetItem {
  setIndex: number;
}

/**
 * An unordered, array-backed set with O(1) removal, for items that are added and removed with every
 * lock. A `Set` would rehash constantly, and its old tables outlive V8's young generation.
 */
export class IndexedSet<T extends IndexedSetItem> {
  readonly items: T[] = [];

  add(item: T): void {
    item.setIndex = this.items.push(item) - 1;
  }

  /** The item must be in the set. */
  delete(item: T): void {
    const last = this.items.pop()!;
    if (last === item) return;
    last.setIndex = item.setIndex;
    this.items[item.setIndex] = last;
  }
}
