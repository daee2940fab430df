import { Controller, Get, Header } from '@nestjs/common';
import { Registry } from 'prom-client';
import { LockMetrics } from './lock-metrics.js';

/** Serves `LockMetrics` in the Prometheus text format. */
@Controller('metrics')
export class MetricsController {
  constructor(private readonly metrics: LockMetrics) {}

  @Get()
  @Header('Content-Type', Registry.PROMETHEUS_CONTENT_TYPE)
  getMetrics(): Promise<string> {
    return this.metrics.registry.metrics();
  }
}
