import { Controller, Get, Param, ParseIntPipe, Post, Query } from '@nestjs/common';
import { type Account, AccountsService } from './accounts.service.js';

/** Routes for account balances and transfers. */
@Controller('accounts/:id')
export class AccountsController {
  constructor(private readonly accounts: AccountsService) {}

  @Get()
  findAccount(@Param('id', ParseIntPipe) id: number): Promise<Account> {
    return this.accounts.findAccount(id);
  }

  @Post('transfer')
  transferFunds(
    @Param('id', ParseIntPipe) fromId: number,
    @Query('to', ParseIntPipe) toId: number,
    @Query('amount', ParseIntPipe) amount: number,
  ): Promise<Account[]> {
    return this.accounts.transferFunds(fromId, toId, amount);
  }
}
