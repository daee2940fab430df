// Compiled by types.spec.ts, never run. Each "message:" directive quotes the next line's error.
import { applyDecorators, Get, Injectable, Param, ParseIntPipe } from '@nestjs/common';
import { Observable, of } from 'rxjs';
import { DistributedLock, Lease, OnLeadership } from '../../lib/index.ts';

@Injectable()
export class ValidDecorators {
  protected readonly tenant = 'acme';

  @Get(':id')
  @DistributedLock({ key: (id: number) => `account:${id}`, ttl: '10s' })
  async fewerParameters(@Param('id', ParseIntPipe) id: number, note: string): Promise<string> {
    return `${id} ${note}`;
  }

  @DistributedLock({ key: (from, to) => [from.toFixed(), to.trim()], onHeld: (from) => from + 1 })
  async inferredParameters(from: number, to: string) {
    return from + to.length;
  }

  @DistributedLock({
    key(id) {
      return `${this.tenant}:${id}`;
    },
  })
  private async usesThis(id: string): Promise<void> {
    await this.usesThis(id);
  }

  @DistributedLock({ key: (id?: string) => id ?? 'all' })
  async optional(_id?: string): Promise<void> {}

  @DistributedLock({ key: (item) => item.id })
  async generic<T extends { id: string }>(item: T): Promise<T> {
    return item;
  }

  @DistributedLock({ key: ['a', 'b'] })
  @DistributedLock({ key: 'c', wait: Temporal.Duration.from({ seconds: 1 }) })
  stream(): Observable<number> {
    return of(1);
  }

  @OnLeadership({ key: 'feed' })
  async follow(lease: Lease): Promise<void> {
    lease.signal.throwIfAborted();
  }

  @OnLeadership({ key: 'feed' })
  announce(): void {}
}

export const LockAccount = (): MethodDecorator =>
  applyDecorators(Get(':id'), DistributedLock({ key: (id: number) => `account:${id}` }));

export class InvalidDecorators {
  // @ts-expect-error message: 'number' is not assignable to type 'string'
  @DistributedLock({ key: (id: string) => id })
  async wrongType(_id: number): Promise<void> {}

  // @ts-expect-error message: Target signature provides too few arguments
  @DistributedLock({ key: (id: string, other: string) => id + other })
  async tooManyParameters(_id: string): Promise<void> {}

  // @ts-expect-error message: 'undefined' is not assignable to type 'string'
  @DistributedLock({ key: (id: string) => id })
  async optionalParameter(_id?: string): Promise<void> {}

  // @ts-expect-error message: 'number' is not assignable to type 'LockKey'
  @DistributedLock({ key: (id: number) => id })
  async numberAsKey(_id: number): Promise<void> {}

  // @ts-expect-error message: 'number' is not assignable to type 'string'
  @DistributedLock({ key: 'a', onHeld: (id: string) => id })
  async wrongFallback(_id: number): Promise<void> {}

  // @ts-expect-error message: Make this method async
  @DistributedLock({ key: 'a' })
  synchronous(): number {
    return 1;
  }

  // @ts-expect-error message: Make this method async
  @DistributedLock({ key: 'a' })
  returnsVoid(): void {}

  // @ts-expect-error message: Make this method async
  @DistributedLock({ key: 'a' })
  sometimesSynchronous(): Promise<number> | number {
    return 1;
  }

  // @ts-expect-error message: 'key' is missing
  @DistributedLock({ ttl: '1s' })
  async noKey(): Promise<void> {}

  // @ts-expect-error message: 'Lease' is not assignable to type 'string'
  @OnLeadership({ key: 'feed' })
  async wrongLeaseParameter(_name: string): Promise<void> {}
}
