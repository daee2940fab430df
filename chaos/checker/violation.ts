import type { Call } from '../history.ts';

export type Rule =
  | 'overlap'
  | 'token order'
  | 'success after loss'
  | 'success after another was granted'
  | 'loss not noticed'
  | 'held with no holder'
  | 'lost with a healthy majority'
  | 'never ended'
  | 'unexpected error'
  | 'no recovery'
  | 'left behind';

export interface Violation {
  rule: Rule;
  message: string;
  /** The calls involved. The last one violates the rule. */
  calls: Call[];
}
