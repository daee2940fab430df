const MAX_UNCERTAINTY_MS = 50;

/** Converts between `performance.now()` and a server's clock. Each result is the earliest possible. */
export class ServerClock {
  /** Bounds on the server's time minus this process's, in ms. */
  private minOffsetMs = 0;
  private maxOffsetMs = 0;

  /** Takes a reading of `serverTimeMs` that was requested at `sentAt`, and has just arrived. */
  addSample(serverTimeMs: number, sentAt: number, isSameConnection: boolean): void {
    const minOffsetMs = serverTimeMs - performance.now();
    const maxOffsetMs = serverTimeMs - sentAt;
    // A delayed reply, as after a blocked event loop, gives loose bounds. Earlier ones tighten them.
    const isLoose = maxOffsetMs - minOffsetMs > MAX_UNCERTAINTY_MS;
    const isConsistent = minOffsetMs <= this.maxOffsetMs && this.minOffsetMs <= maxOffsetMs;
    const shouldIntersect = isSameConnection && isLoose && isConsistent;
    this.minOffsetMs = shouldIntersect ? Math.max(minOffsetMs, this.minOffsetMs) : minOffsetMs;
    this.maxOffsetMs = shouldIntersect ? Math.min(maxOffsetMs, this.maxOffsetMs) : maxOffsetMs;
  }

  toServerTime(localTimeMs: number): number {
    return localTimeMs + this.minOffsetMs;
  }

  toLocalTime(serverTimeMs: number): number {
    return serverTimeMs - this.maxOffsetMs;
  }
}
