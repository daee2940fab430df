/** Part of the batch script: the FIFO queue of waiters, and the handoff. */
export const WAIT_QUEUE = /* lua */ `
-- Requires  EPOCH_ID, the opcodes, call, hasAnyLedger, deferredGroups, allocateTokens, and all of
--           lock-state.ts
-- Defines   isSubscribedByProcess, notifications, takeNextToken, formatQueueEntry, enqueueWaiter,
--           dequeueWaiters, markProcessResponsive, findHeadWaiterAndPrune, grantToWaiters,
--           notifyHeadWaiter
--
-- A waiter that was recently responsive is handed its full TTL, and starts work on the message.
-- Any other gets a reservation that it must confirm, so a frozen waiter costs little. A reservation
-- outlasts a poll, so a waiter whose message was lost still finds it.
local RESERVATION_MS, FRESH_TICKET_MICROS = 2 * POLL_INTERVAL_MS, 250000
local KEY_PREFIX = string.match(KEYS[1], '^(.*)' .. RESERVED_PREFIX)
local isSubscribedByProcess, notifications = {}, {}

-- Tokens and tickets are allocated in blocks of doubling size, since a release may admit any number.
local lastToken, lastAllocatedToken, blockSize = 0, 0, #deferredGroups[1]
local function takeNextToken()
  if lastToken == lastAllocatedToken then
    lastToken = allocateTokens(blockSize, nowMicros, 0) - 1
    lastAllocatedToken, blockSize = lastToken + blockSize, blockSize * 2
  end
  lastToken = lastToken + 1
  return lastToken
end

-- A polling waiter may be dead, and has to confirm in any case, so it gets a reservation at most.
local function formatQueueEntry(ownerValue, ttlMs, opcode)
  local handoffMs = opcode == OP_ACQUIRE_OR_ENQUEUE and ttlMs or math.min(ttlMs, RESERVATION_MS)
  return string.format('%s %d %s', ownerValue, handoffMs, opcode)
end

-- lock.cachedHeadWaiter is nil until the queue has been read, and false if the queue is empty.

-- Returns whether the entry is new.
local function enqueueWaiter(lock, entry, ticket)
  lock.cachedHeadWaiter = nil
  return call('ZADD', lock.ledger, 'NX', string.format('%d', ticket), entry) == 1
end

local function dequeueWaiters(lock, ...)
  lock.cachedHeadWaiter = nil
  call('ZREM', lock.ledger, ...)
end

-- Any operation from a process proves that it is responsive, so remove its unacknowledged handoff.
local function markProcessResponsive(lock, ownerValue)
  if lock.wasProcessMarked or not hasAnyLedger then return end
  lock.wasProcessMarked = true
  call('ZREM', lock.ledger, getProcessId(ownerValue))
end

-- Whether the process has exited or is frozen. If it is neither, it requeues with its old tickets.
-- This is decided before a grant, which is never revoked: the count that PUBLISH returns can be
-- zero for a message that is delivered.
local function isProcessUnresponsive(lock, processId, opcode)
  if opcode == OP_ACQUIRE_OR_ENQUEUE then
    if isSubscribedByProcess[processId] == nil then
      local subscriberCounts = redis.pcall('PUBSUB', 'NUMSUB', KEY_PREFIX .. processId)
      isSubscribedByProcess[processId] = subscriberCounts[2] ~= 0
    end
    if not isSubscribedByProcess[processId] then return true end
  end
  local handoffScore = call('ZSCORE', lock.ledger, processId)
  return handoffScore and -handoffScore <= nowMs
end

-- Returns the first responsive waiter, or false. Dequeues those before it, in pages of growing size.
local function findHeadWaiterAndPrune(lock)
  local pageSize, isUnresponsiveByProcess = 1, lock.cachedHeadWaiter == nil and {}
  while lock.cachedHeadWaiter == nil do
    local page = call('ZRANGE', lock.ledger, MIN_WAITER_SCORE, '+inf', 'BYSCORE', 'LIMIT', '0', pageSize)
    local skippedCount, headWaiter = 0, false
    for _, entry in ipairs(page) do
      local ownerValue, processId, handoffMs, opcode = string.match(entry, '^((.*):%S+) (%d+) (%S+)$')
      isUnresponsiveByProcess[processId] = isUnresponsiveByProcess[processId]
        or isProcessUnresponsive(lock, processId, opcode)
      if not isUnresponsiveByProcess[processId] then
        headWaiter = {
          entry = entry, ownerValue = ownerValue, processId = processId, handoffMs = tonumber(handoffMs),
        }
        break
      end
      skippedCount = skippedCount + 1
    end
    if skippedCount > 0 then dequeueWaiters(lock, unpack(page, 1, skippedCount)) end
    if headWaiter or skippedCount < pageSize then lock.cachedHeadWaiter = headWaiter end
    pageSize = math.min(pageSize * 8, 512)
  end
  return lock.cachedHeadWaiter
end

-- The format is that of handoff-message.ts.
local function queueNotification(lock, waiter, handoff)
  notifications[#notifications + 1] = {
    channel = KEY_PREFIX .. waiter.processId,
    text = handoff .. '|' .. waiter.ownerValue .. ' ' .. lock.key,
  }
end

local function getHandoffMs(lock, waiter)
  local ticket = tonumber(call('ZSCORE', lock.ledger, waiter.entry))
  -- A quorum's ticket comes from a client's clock, which may be ahead.
  local isResponsive = math.abs(nowMicros - ticket) < FRESH_TICKET_MICROS or ticket == lock.responsiveTicket
  return isResponsive and waiter.handoffMs or math.min(waiter.handoffMs, RESERVATION_MS)
end

-- Hands the lock to waiters in FIFO order, for as long as it admits them. Not in the restart grace.
local function grantToWaiters(lock)
  while EPOCH_ID and (not lock.value or lock.maxHolders > 1) do
    local waiter = findHeadWaiterAndPrune(lock)
    if not waiter or not refreshLimitAndCheckAdmission(lock, waiter.ownerValue) then return end
    local handoffMs = getHandoffMs(lock, waiter)
    dequeueWaiters(lock, waiter.entry)
    -- A snapshot can restore the entry of a waiter that holds the lock by now, for longer.
    upsertHolder(lock, waiter.ownerValue, handoffMs, true)
    call('ZADD', lock.ledger, 'GT', string.format('%d', -nowMs - handoffMs), waiter.processId)
    queueNotification(lock, waiter, string.format('%d %d %d %s', takeNextToken(), nowMs, handoffMs, EPOCH_ID))
  end
end

-- If a lease expires before the next poll, the head waiter must poll now to learn of that expiry.
local function notifyHeadWaiter(lock)
  local waiter = lock.expiresBeforeNextPoll and findHeadWaiterAndPrune(lock)
  if waiter then queueNotification(lock, waiter, '') end
end
`;
