/**
 * The state of a `HeldLease`. It starts as `held`, and no transition leads back.
 *
 * - `held`: renewed and checked for expiry.
 * - `lost`: it expired or is missing from the store. A release may also detect this.
 * - `released`: its holder released it while it was `held`.
 * - `detached`: not monitored, although the store may still have the grant.
 */
export type LeaseState = 'held' | 'lost' | 'released' | 'detached';
