import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { type Direction, ProxyConnection } from './proxy-connection.ts';
import { HOST, type ReservedPort, reservePort } from './port.ts';

/**
 * A fault-injecting TCP proxy for a loopback port. A fault set on the proxy applies to current and
 * future connections until `clearFaults()`. A fault set on a `ProxyConnection` applies only to it:
 *
 *     proxy.connections.find((connection) => connection.isSubscriber)?.pauseTraffic();
 */
export class TcpProxy {
  readonly host = HOST;
  readonly port: number;
  readonly url: string;
  /** The port that new connections go to. Assign to it to retarget the proxy. */
  target: number;

  readonly #reservedPort: ReservedPort;
  readonly #connections = new Set<ProxyConnection>();
  readonly #server = createServer({ noDelay: true, allowHalfOpen: true }, (s) =>
    this.#acceptConnection(s),
  );
  #faults: ((connection: ProxyConnection) => void)[] = [];

  private constructor(target: number, reservedPort: ReservedPort) {
    this.target = target;
    this.#reservedPort = reservedPort;
    this.port = reservedPort.port;
    this.url = `redis://${HOST}:${this.port}`;
  }

  static async start(targetPort: number): Promise<TcpProxy> {
    const proxy = new TcpProxy(targetPort, await reservePort());
    await proxy.clearFaults();
    return proxy;
  }

  /** The connections that are open on either side, oldest first. */
  get connections(): ProxyConnection[] {
    return [...this.#connections];
  }

  /** Adds `delayMs` in each selected direction, so `setDelay(1)` gives a 2 ms round trip. */
  setDelay(delayMs: number, direction: Direction = 'both'): void {
    this.#applyFault((connection) => connection.setDelay(delayMs, direction));
  }

  /**
   * Buffers bytes until `flushTraffic()` or `clearFaults()`. See a connection's `requests.pending`.
   */
  pauseTraffic(direction: Direction = 'both'): void {
    this.#applyFault((connection) => connection.pauseTraffic(direction));
  }

  /**
   * Stops all traffic with the sockets open. As in TCP, the bytes arrive once the fault is cleared.
   */
  blackholeTraffic(): void {
    this.pauseTraffic('both');
  }

  /**
   * Discards bytes. The streams then have gaps, so call `closeConnections()` before
   * `clearFaults()`.
   */
  dropTraffic(direction: Direction = 'both'): void {
    this.#applyFault((connection) => connection.dropTraffic(direction));
  }

  /**
   * Ends `pauseTraffic()` or `dropTraffic()`. Buffered requests reach Redis even if the client
   * closed.
   */
  flushTraffic(direction: Direction = 'both'): void {
    this.#applyFault((connection) => connection.flushTraffic(direction));
  }

  /** Closes the current connections. New ones are accepted. */
  closeConnections(): void {
    for (const connection of this.#connections) connection.close();
  }

  /** Leaves the current client sockets permanently half-open, as after a reboot of the Redis host. */
  makeConnectionsHalfOpen(): void {
    for (const connection of this.#connections) connection.makeHalfOpen();
  }

  /** Closes the current connections and refuses new ones. */
  refuseConnections(): void {
    this.#server.close();
    this.closeConnections();
  }

  /** Clears every fault, and delivers the buffered bytes. */
  async clearFaults(): Promise<void> {
    this.#faults = [];
    for (const connection of this.#connections) {
      connection.setDelay(0);
      connection.flushTraffic();
    }
    if (!this.#server.listening) await once(this.#server.listen(this.port, HOST), 'listening');
  }

  /** Closes the proxy permanently. Idempotent. */
  async stop(): Promise<void> {
    this.closeConnections();
    await new Promise((resolve) => this.#server.close(resolve));
    this.#reservedPort.release();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #acceptConnection(client: Socket): void {
    const connection: ProxyConnection = new ProxyConnection(client, this.target, () =>
      this.#connections.delete(connection),
    );
    this.#connections.add(connection);
    for (const fault of this.#faults) fault(connection);
  }

  #applyFault(fault: (connection: ProxyConnection) => void): void {
    this.#faults.push(fault);
    for (const connection of this.#connections) fault(connection);
  }
}
