/** Part of the batch script: one handler per opcode, for a lock in any state. */
export const SLOW_PATH = /* lua */ `
-- Requires  EPOCH_ID, the opcodes, call, reply, deferredGroups, allocateTokens, and all of
--           lock-state.ts and wait-queue.ts
-- Defines   nothing: it ends the script
--
-- A handler takes the operation's locks, owner value, durationMs, token or ticket, and opcode. It
-- returns the reply that batch-decoder.ts reads, in which 1 is success and 0 is "not a holder".

-- Only one of these applies, as EPOCH_ID says.
local deadlineMicros, graceStartMicros = ARGV[1] + 0, ARGV[1] + 0

local function buildConflictReply(lock, ticket, wasRequeued)
  local remainingMs = call('PTTL', lock.key)
  if lock.isShared then remainingMs = listSharedHolders(lock, 'LIMIT', 0, 1, 'WITHSCORES')[2] - nowMs end
  local isExternalHolder = lock.value and not hasReservedPrefix(lock.value)
  return { 'conflict', remainingMs, ticket, wasRequeued and 1 or 0, isExternalHolder and 1 or 0 }
end

local function handleAcquire(locks, ownerValue, ttlMs, ticket, opcode)
  if nowMicros > deadlineMicros then return { 'deadline-exceeded' } end
  local entry = opcode ~= OP_TRY_ACQUIRE and formatQueueEntry(ownerValue, ttlMs, opcode)
  if entry then isSubscribedByProcess[getProcessId(ownerValue)] = true end
  for index = 1, #locks do
    local lock = locks[index]
    if lock.wrongType then return { 'wrong-type', lock.wrongType } end
    local wasRequeued = ticket > 0 and not getHolderExpiry(lock, ownerValue) and enqueueWaiter(lock, entry, ticket)
    if wasRequeued then
      -- A waiter's opcode changes when its process loses or regains its subscription.
      local otherOpcode = opcode == OP_ACQUIRE_OR_ENQUEUE and OP_ACQUIRE_OR_ENQUEUE_POLLING or OP_ACQUIRE_OR_ENQUEUE
      dequeueWaiters(lock, formatQueueEntry(ownerValue, ttlMs, otherOpcode))
    end
    grantToWaiters(lock)
    local isAdmitted = refreshLimitAndCheckAdmission(lock, ownerValue) and not findHeadWaiterAndPrune(lock)
    if not isAdmitted and not getHolderExpiry(lock, ownerValue) then
      if entry and ticket == 0 then
        ticket = takeNextToken()
        enqueueWaiter(lock, entry, ticket)
      end
      return buildConflictReply(lock, ticket, wasRequeued)
    end
  end
  for index = 1, #locks do upsertHolder(locks[index], ownerValue, ttlMs, true) end
  return takeNextToken()
end

local function handleAcquireOrDequeue(locks, ownerValue, ttlMs, ticket)
  local result = handleAcquire(locks, ownerValue, ttlMs, ticket, OP_ACQUIRE_OR_ENQUEUE)
  dequeueWaiters(locks[1], formatQueueEntry(ownerValue, ttlMs, OP_ACQUIRE_OR_ENQUEUE))
  return result
end

-- Returns whether ownerValue is a holder. A missing lease is restored only in the restart grace,
-- and only if nothing has been granted since. It replaces holders from an older snapshot.
local function verifyOrRestoreHolder(lock, ownerValue, token)
  if getHolderExpiry(lock, ownerValue) then return true end
  if EPOCH_ID or token == 0 then return false end
  local _, lastGrantedToken = allocateTokens(0, nowMicros, 0)
  if lastGrantedToken >= graceStartMicros then return false end
  if not refreshLimitAndCheckAdmission(lock, ownerValue) then
    if lastGrantedToken >= token or not hasReservedPrefix(lock.value) then return false end
    if not isModeCompatible(lock, ownerValue) then deleteLock(lock) end
  end
  upsertHolder(lock, ownerValue, 1000)
  return true
end

-- A lease is never shortened, so a delayed duplicate from a closed socket does no harm. With a ttlMs
-- of 0 it restores nothing, since it could not say for how long.
local function handleRenew(locks, ownerValue, ttlMs, token)
  for _, lock in ipairs(locks) do
    if not verifyOrRestoreHolder(lock, ownerValue, ttlMs > 0 and token or 0) then return 0 end
    if ttlMs > 0 then upsertHolder(lock, ownerValue, ttlMs, true) end
  end
  return 1
end

-- Ends ownerValue's lease on one lock, retainMs from now. Returns false if it was not a holder.
local function releaseLock(lock, ownerValue, retainMs, token)
  if retainMs == 0 and removeHolder(lock, ownerValue) then return true end
  if not verifyOrRestoreHolder(lock, ownerValue, token) then return false end
  if retainMs > 0 then upsertHolder(lock, ownerValue, retainMs) else removeHolder(lock, ownerValue) end
  return true
end

-- Returns a time in microseconds by which ownerValue's lease had ended, or false if nothing shows
-- one. With it, a client tells a loss from the effect of an earlier copy of its release.
local function recordAndDateFailedRelease(lock, ownerValue)
  local wasRecorded = recordFailedRelease(lock, ownerValue)
  if wasRecorded or lock.value and not hasReservedPrefix(lock.value) then return 0 end
  -- If the holders exclude ownerValue, the last grant dates that: no token is less than its time.
  return not refreshLimitAndCheckAdmission(lock, ownerValue) and allocateTokens(0, 0, 0) - 1
end

-- In the restart grace, tokenOrTicket is the lease's token. Otherwise it is the ticket of the next
-- waiter in the releasing process, which is therefore responsive, or 0.
local function handleRelease(locks, ownerValue, retainMs, tokenOrTicket)
  local result = 1
  for _, lock in ipairs(locks) do
    lock.responsiveTicket = EPOCH_ID and tokenOrTicket
    if not releaseLock(lock, ownerValue, retainMs, tokenOrTicket) then
      if result == 1 then result = { 'not-held' } end
      local endedAtMicros = recordAndDateFailedRelease(lock, ownerValue)
      if endedAtMicros then result[2] = math.min(result[2] or endedAtMicros, endedAtMicros) end
    end
  end
  return result
end

local function handleCancel(locks, ownerValue, ttlMs)
  dequeueWaiters(locks[1], formatQueueEntry(ownerValue, ttlMs, OP_ACQUIRE_OR_ENQUEUE),
    formatQueueEntry(ownerValue, ttlMs, OP_ACQUIRE_OR_ENQUEUE_POLLING))
  local result = 1
  for _, lock in ipairs(locks) do
    if not removeHolder(lock, ownerValue) then result = 0 end
  end
  return result
end

local function handleInspect(locks)
  local lock = locks[1]
  if lock.wrongType then return { 'wrong-type', lock.wrongType } end
  grantToWaiters(lock)
  if not lock.value then return 0 end
  -- Any other value may be application data.
  local holders = { { hasReservedPrefix(lock.value) and lock.value or 'external', call('PTTL', lock.key) } }
  if lock.isShared then
    for index, holder in ipairs(listSharedHolders(lock)) do
      holders[index] = { holder, getHolderExpiry(lock, holder) - nowMs }
    end
  end
  local mode = lock.maxHolders == UNLIMITED_HOLDERS and 'read' or 'write'
  return { 'inspect', mode, call('ZCOUNT', lock.ledger, MIN_WAITER_SCORE, '+inf'), holders }
end

-- Returns -1 for a key that another client wrote.
local function handleForceRelease(locks)
  local lock = locks[1]
  if not lock.value then return 0 end
  if not hasReservedPrefix(lock.value) then return -1 end
  deleteLock(lock)
  return 1
end

local handlers = {
  [OP_TRY_ACQUIRE] = handleAcquire,
  [OP_ACQUIRE_OR_ENQUEUE] = handleAcquire,
  [OP_ACQUIRE_OR_ENQUEUE_POLLING] = handleAcquire,
  [OP_ACQUIRE_OR_DEQUEUE] = handleAcquireOrDequeue,
  [OP_RENEW] = handleRenew,
  [OP_RELEASE] = handleRelease,
  [OP_CANCEL_ACQUIRE] = handleCancel,
  [OP_INSPECT] = handleInspect,
  [OP_FORCE_RELEASE] = handleForceRelease,
}

local replyLength = #reply
for _, group in ipairs(deferredGroups) do
  local locks = {}
  for entryIndex = 1, #group do
    local position = group[entryIndex]
    local ownerValue = ARGV[group.argumentOffset + position]
    for index = 1, group.keysPerOperation do
      locks[index] = loadAndPruneLock(group.keyOffset + (position - 1) * group.keysPerOperation + index)
      markProcessResponsive(locks[index], ownerValue)
    end
    local result = handlers[group.opcode](locks, ownerValue, group.durationMs, group.tokenOrTicket, group.opcode)
    if result ~= 1 then
      reply[replyLength + 1], reply[replyLength + 2] = group.operationOffset + position, result
      replyLength = replyLength + 2
    end
  end
end

for _, lock in ipairs(loadedLocks) do
  grantToWaiters(lock)
  notifyHeadWaiter(lock)
  updateLockExpiry(lock)
end
-- Waiters also poll, so an ACL may deny PUBLISH.
for _, notification in ipairs(notifications) do
  redis.pcall('PUBLISH', notification.channel, notification.text)
end
return reply
`;
