import { BadRequestException, Injectable } from '@nestjs/common';
import { DistributedLock, LockService } from 'nestjs-redis-lock';
import { DatabaseService, type Transaction } from '../database/database.service.js';

export interface Account {
  id: number;
  balance: number;
}

const OPENING_BALANCE = 1000;

/** Demonstrates a multi-key lock that is retained until a transaction commits. */
@Injectable()
export class AccountsService {
  constructor(
    private readonly locks: LockService,
    private readonly database: DatabaseService,
  ) {}

  async findAccount(id: number): Promise<Account> {
    return (
      (await this.database.findRecord<Account>(`account:${id}`)) ?? { id, balance: OPENING_BALANCE }
    );
  }

  async transferFunds(fromId: number, toId: number, amount: number): Promise<Account[]> {
    if (fromId === toId) throw new BadRequestException('Name two different accounts');
    if (amount <= 0) throw new BadRequestException('The amount must be above zero');

    // The scope retains the locks until the commit. Without it, the next transfer could read stale
    // balances between the release and the commit.
    return this.locks.withLockScope(() =>
      this.database.runTransaction((transaction) =>
        this.moveFunds(fromId, toId, amount, transaction),
      ),
    );
  }

  /** Locks both accounts atomically, so transfers in opposite directions cannot deadlock. */
  @DistributedLock({
    key: (fromId, toId) => [`account:${fromId}`, `account:${toId}`],
    wait: '10s',
    onHeld: 'throw',
  })
  private async moveFunds(
    fromId: number,
    toId: number,
    amount: number,
    transaction: Transaction,
  ): Promise<Account[]> {
    const [source, destination] = await Promise.all([
      this.findAccount(fromId),
      this.findAccount(toId),
    ]);
    if (source.balance < amount) throw new BadRequestException('The balance is too low');
    source.balance -= amount;
    destination.balance += amount;
    transaction.saveRecord(`account:${fromId}`, source);
    transaction.saveRecord(`account:${toId}`, destination);
    return [source, destination];
  }
}
