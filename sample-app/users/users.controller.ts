import { Controller, Get, Param, ParseIntPipe, Post } from '@nestjs/common';
import { type User, UsersService } from './users.service.js';

/** Routes that read a user's points, and increment them with or without a lock. */
@Controller('users/:id')
export class UsersController {
  constructor(private readonly users: UsersService) {}

  @Get()
  findUser(@Param('id', ParseIntPipe) id: number): Promise<User> {
    return this.users.findUser(id);
  }

  @Post('points')
  addPoint(@Param('id', ParseIntPipe) id: number): Promise<User> {
    return this.users.addPoint(id);
  }

  @Post('points-unlocked')
  addPointUnlocked(@Param('id', ParseIntPipe) id: number): Promise<User> {
    return this.users.addPointUnlocked(id);
  }
}
