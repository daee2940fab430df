import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

export const HOST = '127.0.0.1';

// Below every system's ephemeral range, so no outgoing connection takes a port during a restart.
const [MIN_PORT, MAX_PORT] = [12_000, 32_000];

export interface ReservedPort {
  port: number;
  release(): void;
}

/**
 * Reserves a free loopback port across processes until `release()`. The reservation binds the UDP
 * port of the same number, which survives a server restart and is freed when this process exits.
 */
export async function reservePort(): Promise<ReservedPort> {
  for (;;) {
    const port = randomInt(MIN_PORT, MAX_PORT);
    const reservationSocket = createSocket('udp4').unref();
    try {
      await once(reservationSocket.bind({ port, address: HOST, exclusive: true }), 'listening');
      const probe = createServer().listen(port, HOST);
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      const disposables = new DisposableStack();
      disposables.defer(() => reservationSocket.close());
      return { port, release: () => disposables.dispose() };
    } catch (error) {
      reservationSocket.close();
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
}
