import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { HOST } from '../../harness/redis/port.ts';
import type { LockAdapter } from '../adapters/lock-adapter.ts';

/** A worker starts at most one server, and reuses its port in every round. */
let port: Promise<number> | undefined;

export function serveHttp(adapter: LockAdapter): Promise<number> {
  return (port ??= adapter.listen!());
}

/** Treats each message as a key to lock. Without HTTP parsing, locking dominates the cost. */
export function serveSockets(adapter: LockAdapter): Promise<number> {
  return (port ??= startSocketServer(adapter));
}

async function startSocketServer(adapter: LockAdapter): Promise<number> {
  const runWithLock = adapter.createRunner({});
  const server = createServer({ noDelay: true }, (socket) => {
    socket.setEncoding('utf8').on('data', async (key: string) => {
      let reply = 'skipped';
      await runWithLock(key, () => (reply = 'done'));
      socket.write(reply);
    });
  });
  await once(server.listen(0, HOST), 'listening');
  return (server.address() as AddressInfo).port;
}
