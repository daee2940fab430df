import type { NestInterceptor } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import type { CreateAdapter } from './lock-adapter.ts';
import { createNestAdapter } from './nest-app.ts';

const emptyInterceptor: NestInterceptor = { intercept: (_context, next) => next.handle() };

/** The same Nest app without a lock library. */
export const createAdapter: CreateAdapter = (_target, { api }) => {
  const providers =
    api === 'empty-interceptor' ? [{ provide: APP_INTERCEPTOR, useValue: emptyInterceptor }] : [];
  return createNestAdapter({ providers }, []);
};
