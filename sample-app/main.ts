import { Logger } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { config } from './config.js';

const app = await NestFactory.create(AppModule);
// Without this, SIGTERM terminates the process immediately, and its locks stay held until they
// expire.
app.enableShutdownHooks();
await app.listen(config.port, '127.0.0.1');
Logger.log(`Listening on ${await app.getUrl()}`, 'Sample');
