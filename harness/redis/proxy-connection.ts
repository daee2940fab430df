import { connect, type Socket } from 'node:net';
import { HOST } from './port.ts';

/** One direction of a proxied connection. Bytes are always delivered in FIFO order. */
export class ProxyStream {
  delayMs = 0;
  /** `hold` buffers bytes until `flush()`; `drop` discards them. */
  state: 'pass' | 'hold' | 'drop' = 'pass';

  /** A null chunk is the sender's FIN, which is delivered in order as in TCP. */
  #queue: { chunk: Buffer | null; dueAt: number }[] = [];
  #timer: NodeJS.Timeout | undefined;
  readonly #target: Socket;

  constructor(target: Socket) {
    this.#target = target;
  }

  /** The buffered bytes, paused or delayed, as text. */
  get pending(): string {
    return this.#queue.map(({ chunk }) => chunk?.toString('latin1') ?? '').join('');
  }

  push(chunk: Buffer | null): void {
    if (chunk && this.state === 'drop') return;
    this.#queue.push({ chunk, dueAt: performance.now() + this.delayMs });
    if (!this.#timer) this.#deliver();
  }

  flush(): void {
    this.state = 'pass';
    this.#deliver();
  }

  discard(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#queue = [];
  }

  #deliver(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    while (this.state !== 'hold' && this.#queue[0]) {
      const { chunk, dueAt } = this.#queue[0];
      const remainingMs = dueAt - performance.now();
      if (remainingMs > 0) {
        this.#timer = setTimeout(() => this.#deliver(), remainingMs);
        return;
      }
      this.#queue.shift();
      if (chunk) this.#target.write(chunk);
      else this.#target.end();
    }
  }
}

export type Direction = 'requests' | 'replies' | 'both';

/** One client's connection through a `TcpProxy`. */
export class ProxyConnection {
  readonly requests: ProxyStream;
  readonly replies: ProxyStream;
  /** Whether the client has sent `SUBSCRIBE` or one of its variants. */
  isSubscriber = false;

  readonly #client: Socket;
  readonly #upstream: Socket;
  #isHalfOpen = false;

  constructor(client: Socket, upstreamPort: number, onClosed: () => void) {
    const upstream = connect({
      host: HOST,
      port: upstreamPort,
      noDelay: true,
      allowHalfOpen: true,
    });
    this.#client = client;
    this.#upstream = upstream;
    this.requests = new ProxyStream(upstream);
    this.replies = new ProxyStream(client);

    client.on('data', (chunk: Buffer) => {
      this.isSubscriber ||= /\n[ps]?subscribe\r/i.test(chunk.toString('latin1', 0, 512));
      if (!this.#isHalfOpen) this.requests.push(chunk);
    });
    upstream.on('data', (chunk: Buffer) => this.replies.push(chunk));
    for (const event of ['end', 'error']) {
      client.on(event, () => (this.#isHalfOpen ? client.destroy() : this.requests.push(null)));
      upstream.on(event, () => this.#isHalfOpen || this.replies.push(null));
    }
    for (const socket of [client, upstream]) {
      socket.on('close', () => client.closed && upstream.closed && onClosed());
    }
  }

  /** Whether the client has closed its socket. Its earlier requests may still be buffered. */
  get isClientClosed(): boolean {
    return this.#client.readableEnded || this.#client.destroyed;
  }

  setDelay(delayMs: number, direction: Direction = 'both'): void {
    for (const stream of this.#getStreams(direction)) stream.delayMs = delayMs;
  }

  /** Buffers bytes and FIN until `flushTraffic()`. With `both`, this is a network partition. */
  pauseTraffic(direction: Direction = 'both'): void {
    for (const stream of this.#getStreams(direction)) stream.state = 'hold';
  }

  /** Discards bytes. The stream then has a gap, so call `close()` afterwards. */
  dropTraffic(direction: Direction = 'both'): void {
    for (const stream of this.#getStreams(direction)) stream.state = 'drop';
  }

  /**
   * Ends `pauseTraffic()` or `dropTraffic()`. Buffered requests reach Redis even if the client
   * closed.
   */
  flushTraffic(direction: Direction = 'both'): void {
    for (const stream of this.#getStreams(direction)) stream.flush();
  }

  /** Closes only the upstream socket. The client's socket stays half-open, as after a host reboot. */
  makeHalfOpen(): void {
    this.#isHalfOpen = true;
    for (const stream of this.#getStreams('both')) stream.discard();
    this.#upstream.destroy();
    if (this.isClientClosed) this.#client.destroy();
  }

  /** Closes only the client's socket. Requests stay buffered for a later `flushTraffic()`. */
  closeClientSocket(): void {
    this.#client.destroy();
    this.requests.push(null);
  }

  /** Closes both sockets and discards the buffered bytes. */
  close(): void {
    this.makeHalfOpen();
    this.#client.destroy();
  }

  #getStreams(direction: Direction): ProxyStream[] {
    return direction === 'both' ? [this.requests, this.replies] : [this[direction]];
  }
}
