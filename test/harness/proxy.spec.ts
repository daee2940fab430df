import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { Redis } from 'ioredis';
import { TcpProxy } from '../../harness/redis/proxy.ts';
import { RedisServer } from '../../harness/redis/server.ts';
import { waitUntil } from '../../harness/wait-until.ts';

describe('TcpProxy', () => {
  let server: RedisServer;
  let proxy: TcpProxy;
  let client: Redis;

  beforeEach(async () => {
    server = await RedisServer.start();
    proxy = await TcpProxy.start(server.port);
    client = new Redis(proxy.url, { retryStrategy: null, disconnectTimeout: 0 });
    await client.on('error', () => {}).ping();
  });

  afterEach(async () => {
    client.disconnect();
    await Promise.all([proxy.stop(), server.stop()]);
  });

  it('delays each direction', async () => {
    proxy.setDelay(30);
    const startedAt = performance.now();
    await client.ping();
    expect(performance.now() - startedAt).toBeGreaterThanOrEqual(60);
  });

  it('delivers a buffered request after its client has disconnected', async () => {
    proxy.pauseTraffic('requests');
    client.set('late', '1').catch(() => {});
    await waitUntil(() => proxy.connections[0]!.requests.pending.includes('late'));
    client.disconnect();
    await waitUntil(() => proxy.connections[0]!.isClientClosed);
    expect(await server.client.get('late')).toBeNull();

    proxy.flushTraffic();

    expect(await waitUntil(() => server.client.get('late'))).toBe('1');
    await waitUntil(() => proxy.connections.length === 0);
  });

  it('keeps a half-open connection open through a server restart', async () => {
    proxy.makeConnectionsHalfOpen();
    await server.restart();
    expect(client.status).toBe('ready');
  });

  it('refuses connections until clearFaults() is called', async () => {
    proxy.refuseConnections();
    await waitUntil(() => client.status === 'end');
    await expect(client.connect()).rejects.toThrow();
    await waitUntil(() => client.status === 'end');

    await proxy.clearFaults();

    await client.connect();
    await client.subscribe('channel');
    expect(proxy.connections.map((connection) => connection.isSubscriber)).toEqual([true]);
  });
});
