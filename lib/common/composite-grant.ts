import type { Grant, GrantListener } from './lock-store.ts';

/** Combines the grants of separately acquired keys into one that is valid while all of them are. */
export class CompositeGrant implements Grant, GrantListener {
  readonly ownerValue: string;
  readonly fencingToken: number;
  listener: GrantListener | undefined;

  constructor(private readonly parts: readonly Grant[]) {
    this.ownerValue = parts[0]!.ownerValue;
    this.fencingToken = Math.max(...parts.map((part) => part.fencingToken));
    for (const part of parts) part.listener = this;
  }

  onValidityReduced(): void {
    this.listener?.onValidityReduced();
  }

  get validUntil(): number {
    return Math.min(...this.parts.map((part) => part.validUntil));
  }

  renew(ttlMs: number, minFencingToken: number): Promise<boolean> {
    return this.applyToAll((part) => part.renew(ttlMs, minFencingToken));
  }

  release(retainMs: number): Promise<boolean> {
    return this.applyToAll((part) => part.release(retainMs));
  }

  abandon(): void {
    for (const part of this.parts) part.abandon();
  }

  private async applyToAll(operation: (part: Grant) => Promise<boolean>): Promise<boolean> {
    return (await Promise.all(this.parts.map(operation))).every(Boolean);
  }
}
