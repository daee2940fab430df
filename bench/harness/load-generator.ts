import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { HOST } from '../../harness/redis/port.ts';
import { measureThroughput, runConcurrently } from '../concurrency.ts';

export const CONNECTION_COUNT = 64;

let requestCount = 0;

/**
 * Measures requests per second in a closed loop: each connection has one request in flight. Uses
 * raw sockets, because an HTTP client would use as much CPU as the server on the same machine.
 */
export async function measureRequestRate(
  port: number,
  durationSeconds: number,
  createRequest: (id: number) => string,
) {
  const connections = await runConcurrently(CONNECTION_COUNT, async () => {
    const socket = connect({ host: HOST, port, noDelay: true }).setEncoding('latin1');
    await once(socket, 'connect');
    return { socket, replies: socket[Symbol.asyncIterator]() };
  });
  try {
    const { perSecond } = await measureThroughput(CONNECTION_COUNT, durationSeconds, async (i) => {
      const { socket, replies } = connections[i]!;
      socket.write(createRequest(requestCount++));
      assert.match(String((await replies.next()).value), /done$/);
    });
    return perSecond;
  } finally {
    for (const { socket } of connections) socket.end();
  }
}
