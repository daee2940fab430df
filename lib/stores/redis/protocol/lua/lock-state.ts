import { RESERVED_PREFIX } from '../../../../common/owner-value.ts';

/** The longest interval between a waiter's polls. */
export const POLL_INTERVAL_MS = 500;

/** Part of the batch script: the holders of a lock, in its key and its ledger. */
export const LOCK_STATE = /* lua */ `
-- Requires  call, keyCount, nowMicros, readTimeMicros, raiseAccessFrequency
-- Defines   the constants below, nowMs, loadedLocks, hasReservedPrefix, getProcessId,
--           listSharedHolders, deleteLock, loadAndPruneLock, getHolderExpiry, isModeCompatible,
--           refreshLimitAndCheckAdmission, upsertHolder, removeHolder, recordFailedRelease,
--           updateLockExpiry
--
-- A lock key holds its sole holder's owner value or, for several, SHARED_PREFIX and their lowest
-- limit. The rest is in the lock's ledger, a sorted set with four ranges of scores:
--   below -1e14  "ownerValue lost", a failed release      -1e14 minus its time, in ms
--   below 0      a process with an unacknowledged handoff  minus the handoff's expiry, in ms
--   below 1e14   the owner value of a shared holder        its expiry, in ms
--   from 1e14    "ownerValue handoffMs opcode", a waiter   its ticket, in microseconds
local RESERVED_PREFIX, POLL_INTERVAL_MS = '${RESERVED_PREFIX}', ${POLL_INTERVAL_MS}
local MIN_WAITER_SCORE, MAX_HOLDER_SCORE, MAX_FAILED_RELEASE_SCORE = '1e14', '(1e14', '-1e14'
local SHARED_PREFIX, UNLIMITED_HOLDERS = RESERVED_PREFIX .. 'shared/', math.huge
local RECORD_RETENTION_MS = 60000
nowMicros = nowMicros or readTimeMicros()
local nowMs = math.floor(nowMicros / 1000)
local loadedLocks, locksByKey = {}, {}

local function hasReservedPrefix(value) return string.sub(value, 1, #RESERVED_PREFIX) == RESERVED_PREFIX end
local function getProcessId(ownerValue) return string.match(ownerValue, '^(.*):') or '' end

-- Returns how many holders an owner value accepts, itself included. This and the expiry strings in
-- upsertHolder are memoized for the benchmark's row of readers on one key.
local memoizedValue, memoizedMaxHolders
local function getMaxHolders(ownerValue)
  if ownerValue ~= memoizedValue then
    local slashIndex = hasReservedPrefix(ownerValue) and string.find(ownerValue, '/', 1, true)
    local suffix = slashIndex and string.sub(ownerValue, slashIndex + 1) or 1
    memoizedValue = ownerValue
    memoizedMaxHolders = suffix == 'read' and UNLIMITED_HOLDERS or tonumber(suffix) or 1
  end
  return memoizedMaxHolders
end

local function listSharedHolders(lock, ...)
  return call('ZRANGE', lock.ledger, '0', MAX_HOLDER_SCORE, 'BYSCORE', ...)
end

local function deleteLock(lock)
  call('DEL', lock.key)
  if lock.isShared then call('ZREMRANGEBYSCORE', lock.ledger, '0', MAX_HOLDER_SCORE) end
  lock.value, lock.isShared, lock.holderCount, lock.maxHolders = false, false, 0, 1
end

-- Reads the lock at KEYS[index], once per batch, and removes its expired holders.
local function loadAndPruneLock(index)
  local lock = locksByKey[KEYS[index]]
  if lock then return lock end
  lock = { key = KEYS[index], ledger = KEYS[index + keyCount], value = redis.pcall('GET', KEYS[index]) }
  locksByKey[lock.key], loadedLocks[#loadedLocks + 1] = lock, lock
  if type(lock.value) == 'table' then lock.value, lock.wrongType = '', call('TYPE', lock.key).ok end
  lock.holderCount, lock.maxHolders = lock.value and 1 or 0, getMaxHolders(lock.value or '')
  lock.isShared = lock.value and string.sub(lock.value, 1, #SHARED_PREFIX) == SHARED_PREFIX

  -- If the key is not shared, it was deleted under any holders that the ledger lists. The same call
  -- removes handoffs that expired more than RECORD_RETENTION_MS ago.
  local maxScore = lock.isShared and nowMs or MAX_HOLDER_SCORE
  local removedCount = call('ZREMRANGEBYSCORE', lock.ledger, RECORD_RETENTION_MS - nowMs, maxScore)
  if lock.isShared then
    lock.holderCount = call('ZCOUNT', lock.ledger, '0', MAX_HOLDER_SCORE)
    if lock.holderCount == 0 and removedCount > 0 then
      deleteLock(lock)
    elseif lock.holderCount == 0 then
      -- The ledger was evicted. Its holders may still be running, so the key must expire.
      lock.isShared, lock.holderCount, lock.maxHolders = false, 1, 1
    end
  end
  return lock
end

-- Returns the expiry of ownerValue's lease in ms, or false if it is not a holder.
local function getHolderExpiry(lock, ownerValue)
  if lock.isShared then return tonumber(call('ZSCORE', lock.ledger, ownerValue)) or false end
  return lock.value == ownerValue and nowMs + call('PTTL', lock.key)
end

local function setMaxHolders(lock, maxHolders)
  lock.maxHolders = maxHolders
  lock.value = SHARED_PREFIX .. (maxHolders == UNLIMITED_HOLDERS and 'read' or maxHolders)
  call('SET', lock.key, lock.value, 'KEEPTTL')
end

-- Whether ownerValue and the holders are all readers or all semaphore holders, in any number.
local function isModeCompatible(lock, ownerValue)
  local maxHolders = getMaxHolders(ownerValue)
  return maxHolders > 1 and lock.maxHolders > 1
    and (maxHolders == UNLIMITED_HOLDERS) == (lock.maxHolders == UNLIMITED_HOLDERS)
end

-- Returns whether the holders admit ownerValue. It rewrites the limit of a full semaphore, since
-- the holder that set it may have been released.
local function refreshLimitAndCheckAdmission(lock, ownerValue)
  if not lock.value then return true end
  if not isModeCompatible(lock, ownerValue) or lock.holderCount >= getMaxHolders(ownerValue) then
    return false
  end
  if lock.holderCount >= lock.maxHolders then
    local lowestLimit = UNLIMITED_HOLDERS
    for _, holder in ipairs(listSharedHolders(lock)) do
      lowestLimit = math.min(lowestLimit, getMaxHolders(holder))
    end
    setMaxHolders(lock, lowestLimit)
  end
  return lock.holderCount < lock.maxHolders
end

-- Makes ownerValue a holder for ttlMs from now. With isExtendOnly, an existing lease is not shortened.
local expiriesByTtl = {}
local function upsertHolder(lock, ownerValue, ttlMs, isExtendOnly)
  lock.expiresBeforeNextPoll = lock.expiresBeforeNextPoll or ttlMs < POLL_INTERVAL_MS
  local expiry = expiriesByTtl[ttlMs] or string.format('%d', nowMs + ttlMs)
  expiriesByTtl[ttlMs] = expiry
  if lock.value == ownerValue then
    return call('PEXPIREAT', lock.key, expiry, isExtendOnly and 'GT' or 'XX')
  end
  local maxHolders = getMaxHolders(ownerValue)
  if not lock.value then
    lock.value, lock.holderCount, lock.maxHolders = ownerValue, 1, maxHolders
    call('SET', lock.key, ownerValue, 'PXAT', expiry)
    return raiseAccessFrequency and raiseAccessFrequency({ lock.key }, 1, 1)
  end
  if not lock.isShared then
    call('ZADD', lock.ledger, getHolderExpiry(lock, lock.value), lock.value)
    if raiseAccessFrequency then raiseAccessFrequency({ lock.ledger }, 1, 1) end
  end
  if not lock.isShared or maxHolders < lock.maxHolders then
    setMaxHolders(lock, math.min(maxHolders, lock.maxHolders))
  end
  lock.isShared = true
  if isExtendOnly then
    lock.holderCount = lock.holderCount + call('ZADD', lock.ledger, 'GT', expiry, ownerValue)
  else
    lock.holderCount = lock.holderCount + call('ZADD', lock.ledger, expiry, ownerValue)
  end
end

-- Returns false if ownerValue was not a holder.
local function removeHolder(lock, ownerValue)
  local wasHolder = lock.value == ownerValue or lock.isShared and call('ZREM', lock.ledger, ownerValue) == 1
  if not wasHolder then return false end
  lock.holderCount = lock.holderCount - 1
  if lock.holderCount == 0 then deleteLock(lock) end
  return true
end

-- Records that ownerValue's release found its lease gone, for a duplicate of that request to see.
-- Returns whether that was already recorded.
local function recordFailedRelease(lock, ownerValue)
  local score = MAX_FAILED_RELEASE_SCORE - nowMs
  local oldestRetainedScore = string.format('%d', score + RECORD_RETENTION_MS)
  call('ZREMRANGEBYSCORE', lock.ledger, oldestRetainedScore, MAX_FAILED_RELEASE_SCORE)
  lock.hasFailedRelease = true
  return call('ZADD', lock.ledger, 'NX', string.format('%d', score), ownerValue .. ' lost') == 0
end

-- A shared key lasts as long as its last holder, and a queue for as long as a waiter polls it.
local function updateLockExpiry(lock)
  local ledgerExpiry = nowMs + 6 * POLL_INTERVAL_MS
  if lock.isShared then
    local lastHolder = call('ZRANGE', lock.ledger, MAX_HOLDER_SCORE, '0',
      'BYSCORE', 'REV', 'LIMIT', '0', '1', 'WITHSCORES')
    call('PEXPIREAT', lock.key, lastHolder[2])
    ledgerExpiry = math.max(ledgerExpiry, lastHolder[2] + 1)
  elseif not call('ZRANGE', lock.ledger, MIN_WAITER_SCORE, '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1] then
    -- This deletes the ledger, unless it has failed releases, which are left to expire.
    call('ZREMRANGEBYSCORE', lock.ledger, '(' .. MAX_FAILED_RELEASE_SCORE, '+inf')
    if not lock.hasFailedRelease then
      return call('PEXPIREAT', lock.ledger, string.format('%d', ledgerExpiry), 'LT')
    end
  end
  call('PEXPIREAT', lock.ledger, string.format('%d', ledgerExpiry))
end
`;
