import { expect, it } from '@jest/globals';
import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import {
  Args,
  Field,
  GraphQLModule,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { DistributedLock, LockService, type RedisLockModuleOptions } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@ObjectType()
class Seat {
  @Field(() => String)
  row = 'A';
}

@Resolver(() => Seat)
class Seats {
  constructor(private readonly locks: LockService) {}

  @Mutation(() => Boolean, { nullable: true })
  @DistributedLock({ key: (seat) => `secret:${seat}` })
  async book(@Args('seat') seat: string): Promise<boolean> {
    return fixture.isLocked(`secret:${seat}`);
  }

  @Query(() => Seat)
  seat(): Seat {
    return new Seat();
  }

  @ResolveField(() => Boolean, { nullable: true })
  @DistributedLock({ key: 'secret' })
  async free(): Promise<boolean> {
    return true;
  }

  @ResolveField(() => Boolean, { nullable: true })
  reserved(): Promise<boolean> {
    return this.locks.withLock('secret', () => true);
  }

  @Query(() => Boolean)
  nest(): Promise<boolean> {
    return this.locks.withLock('secret', () => this.locks.withLock('secret', () => true));
  }

  @Query(() => Boolean)
  lose(): Promise<boolean> {
    return this.locks.withLock('secret', () => fixture.holdKey('secret').then(() => true));
  }
}

async function executeQuery(
  query: string,
  lock?: RedisLockModuleOptions,
  fieldResolverEnhancers?: 'interceptors'[],
): Promise<unknown> {
  const graphql = GraphQLModule.forRoot<ApolloDriverConfig>({
    driver: ApolloDriver,
    autoSchemaFile: true,
    fieldResolverEnhancers,
  });
  const app = await fixture.startHttpApp({ imports: [graphql], providers: [Seats], lock });
  const response = await fetch(`${await app.getUrl()}/graphql`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify({ query }),
  });
  const body = await response.text();
  expect(body).not.toContain('secret');
  return JSON.parse(body);
}

const BOOK_MUTATION = 'mutation { book(seat: "7") }';

it('runs a resolver under its lock', async () => {
  expect(await executeQuery(BOOK_MUTATION)).toEqual({ data: { book: true } });
});

it('returns a GraphQL error, not only null, when the lock is held', async () => {
  await fixture.holdKey('secret:7');
  expect(await executeQuery(BOOK_MUTATION)).toMatchObject({
    errors: [
      { path: ['book'], extensions: { code: 'LOCK_HELD', retryAfterMs: expect.any(Number) } },
    ],
  });
  expect(fixture.logs.error).toEqual([]);
});

it('returns a GraphQL error during an outage', async () => {
  expect(await executeQuery(BOOK_MUTATION, await fixture.createOutageOptions())).toMatchObject({
    errors: [{ extensions: { code: 'LOCK_UNAVAILABLE' } }],
  });
});

it('returns a GraphQL error when an undecorated resolver loses a lock', async () => {
  expect(await executeQuery('{ lose }')).toMatchObject({
    errors: [{ extensions: { code: 'LOCK_LOST' } }],
  });
});

it.each<[string, 'interceptors'[]]>([
  ['free', []],
  ['reserved', []],
  ['free', ['interceptors']],
])(
  'fails only the field %s when its lock is held, with the enhancers %p',
  async (field, enhancers) => {
    await fixture.holdKey('secret');
    expect(await executeQuery(`{ seat { row ${field} } }`, undefined, enhancers)).toMatchObject({
      data: { seat: { row: 'A', [field]: null } },
      errors: [{ path: ['seat', field], extensions: { code: 'LOCK_HELD' } }],
    });
  },
);

it('omits the key from the error of a field resolver during an outage', async () => {
  expect(
    await executeQuery('{ seat { free } }', await fixture.createOutageOptions()),
  ).toMatchObject({
    errors: [{ extensions: { code: 'LOCK_UNAVAILABLE' } }],
  });
});

it('reports invalid usage as an internal error, without the key or a lock loss', async () => {
  expect(await executeQuery('{ nest }')).toMatchObject({
    errors: [{ message: 'Internal server error' }],
  });
});
