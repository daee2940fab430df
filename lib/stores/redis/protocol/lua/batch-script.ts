import { LUA_OPCODES } from '../opcodes.ts';
import { ACCESS_FREQUENCY, NO_ACCESS_FREQUENCY } from './access-frequency.ts';
import { FAST_PATH } from './fast-path.ts';
import { FENCING_TOKENS } from './fencing-tokens.ts';
import { LOCK_STATE } from './lock-state.ts';
import { SLOW_PATH } from './slow-path.ts';
import { WAIT_QUEUE } from './wait-queue.ts';

const HEADER = /* lua */ `
-- Applies a batch of operations. Each is idempotent, and a conflict does not affect the others.
--
-- KEYS   the fence counter; the lock keys of all operations, in order; then their ledgers
-- ARGV   a time in microseconds; then groups of operations, each
--          opcode, durationMs, token or ticket, keys per operation, operation count, owner values...
-- Reply  the first token granted, then pairs: an operation's index, and its reply.
--        An operation with no pair succeeded and, if it acquires, has the next token.
--        With no pairs at all, the reply is the token alone.
--
-- EPOCH_ID is false in the restart grace. ARGV[1] is then the start of the grace, which precedes
-- every new grant. Otherwise it is the deadline after which callers have timed out.
`;

/**
 * Returns the script for an open epoch or, without `epochId`, for the restart grace. Their texts
 * differ so that their SHAs do: a restart empties the script cache, and nothing is then granted
 * until a client that has waited for the grace loads the first script again.
 *
 * The fragments share one Lua scope. Each begins with what it requires and defines.
 */
export function buildBatchScript(epochId?: string, isLfuPolicy = false): string {
  return [
    HEADER,
    `local EPOCH_ID = ${JSON.stringify(epochId ?? false)}\n`,
    LUA_OPCODES,
    isLfuPolicy ? ACCESS_FREQUENCY : NO_ACCESS_FREQUENCY,
    FENCING_TOKENS,
    FAST_PATH,
    LOCK_STATE,
    WAIT_QUEUE,
    SLOW_PATH,
  ].join('');
}
