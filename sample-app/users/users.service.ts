import { Injectable } from '@nestjs/common';
import { DistributedLock } from 'nestjs-redis-lock';
import { DatabaseService } from '../database/database.service.js';

export interface User {
  id: number;
  points: number;
}

/** Demonstrates mutual exclusion around a read-modify-write operation. */
@Injectable()
export class UsersService {
  constructor(private readonly database: DatabaseService) {}

  async findUser(id: number): Promise<User> {
    return (await this.database.findRecord<User>(`user:${id}`)) ?? { id, points: 0 };
  }

  /** Callers on all instances wait in a queue for this user's lock, and run one at a time. */
  @DistributedLock({ key: (id: number) => `user:${id}`, wait: '10s', onHeld: 'throw' })
  async addPoint(id: number): Promise<User> {
    return this.addPointUnlocked(id);
  }

  /** Has a lost-update race: two callers can read the same record, and the last write wins. */
  async addPointUnlocked(id: number): Promise<User> {
    const user = await this.findUser(id);
    user.points += 1;
    await this.database.saveRecord(`user:${id}`, user);
    return user;
  }
}
