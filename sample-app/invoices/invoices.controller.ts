import { ConflictException, Controller, Post } from '@nestjs/common';
import { type InvoiceRun, InvoicesService } from './invoices.service.js';

/** Starts an invoice run, or responds with 409 if one is in progress. */
@Controller('invoices')
export class InvoicesController {
  constructor(private readonly invoices: InvoicesService) {}

  @Post()
  async sendInvoices(): Promise<InvoiceRun> {
    const run = await this.invoices.sendInvoices();
    if (run === null) throw new ConflictException('The invoices are already being sent');
    return run;
  }
}
