import { RESERVED_PREFIX } from '../../../../common/owner-value.ts';

// Renewal with one declared key per call, for a slot that is migrating.

export const LockKeyState = { lost: 0, soleHolder: 1, shared: 2 } as const;

export const RENEW_LOCK_KEY_SCRIPT = /* lua */ `
-- KEYS   a lock key
-- ARGV   the owner value; the TTL in ms, or 0 to leave the expiry alone
-- Reply  a LockKeyState
local ownerValue, ttlMs = ARGV[1], ARGV[2]
local holder = redis.call('MGET', KEYS[1])[1] or ''
local isShared = string.find(holder, '${RESERVED_PREFIX}shared/', 1, true) == 1
if holder ~= ownerValue and not isShared then return ${LockKeyState.lost} end
if ttlMs ~= '0' then redis.call('PEXPIRE', KEYS[1], ttlMs, 'GT') end
return isShared and ${LockKeyState.shared} or ${LockKeyState.soleHolder}
`;

export const RENEW_LEDGER_SCRIPT = /* lua */ `
-- KEYS   a ledger
-- ARGV   the owner value; the TTL in ms, or 0 to leave the expiry alone
-- Reply  1 if the ledger lists the owner value as a holder, else 0
local ownerValue, ttlMs = ARGV[1], ARGV[2]
local time = redis.call('TIME')
local nowMs = time[1] * 1000 + math.floor(time[2] / 1000)
if tonumber(redis.call('ZSCORE', KEYS[1], ownerValue) or 0) <= nowMs then return 0 end
if ttlMs ~= '0' then
  redis.call('ZADD', KEYS[1], 'GT', string.format('%d', nowMs + ttlMs), ownerValue)
  redis.call('PEXPIREAT', KEYS[1], string.format('%d', nowMs + ttlMs + 1), 'GT')
end
return 1
`;
