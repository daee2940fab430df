import { once } from 'node:events';
import { connect } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import { RedisServer } from '../../harness/redis/server.ts';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';

describe('RedisServer', () => {
  it('restarts on the same port with only the persisted keys', async () => {
    await using server = await RedisServer.start({ password: 'p@ss word' });
    await server.client.set('saved', '1');
    await server.client.save();
    await server.client.set('unsaved', '1');

    await server.restart();

    expect(await server.client.keys('*')).toEqual(['saved']);
  });

  it('rejects with the cause of a startup failure', async () => {
    await expect(RedisServer.start({ args: ['--no-such-setting'] })).rejects.toThrow('no-such');
  });

  it('exits when its parent process is killed', async () => {
    await using parent = new TestProcess<{ url: string }>(
      new URL('server-parent-process.ts', import.meta.url),
    );
    const { url } = await parent.receive();
    const isConnectionRefused = async () => {
      const socket = connect(Number(new URL(url).port), '127.0.0.1');
      return once(socket, 'connect').then(
        () => !socket.destroy(),
        () => true,
      );
    };
    expect(await isConnectionRefused()).toBe(false);

    await parent.kill();

    expect(await waitUntil(isConnectionRefused)).toBe(true);
  });
});
