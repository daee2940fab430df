/**
 * Part of the batch script. It handles keys with one holder at most and no ledger, and returns
 * before the functions of the slow path are even defined. It is one loop, and its functions capture
 * no locals, because Redis allocates every closure and upvalue anew on each call.
 */
export const FAST_PATH = /* lua */ `
-- Requires  the opcodes, raiseAccessFrequency, readTimeMicros, allocateTokens
-- Defines   call, keyCount, hasAnyLedger, nowMicros (false until read), reply, deferredGroups

-- Acquires KEYS[firstIndex] to KEYS[lastIndex], or none. On a conflict, returns its key and value.
local function acquireFreeKeys(firstIndex, lastIndex, ownerValue, ttlMs)
  for index = firstIndex, lastIndex do
    -- With GET, the reply is the existing value, or an error if that is not a string.
    local holder = redis.pcall('SET', KEYS[index], ownerValue, 'NX', 'PX', ttlMs, 'GET')
    if holder then
      if holder.err and not string.find(holder.err, 'WRONGTYPE') then error(holder) end
      if index > firstIndex then redis.call('DEL', unpack(KEYS, firstIndex, index - 1)) end
      return KEYS[index], holder
    end
  end
end

-- Returns the holder's remaining TTL if it plainly excludes ownerValue, or false for the slow path.
local function getConflictTtl(key, holder, ownerValue)
  if holder.err or holder == ownerValue or string.find(ownerValue, '/', 1, true) then return false end
  local remainingMs = redis.call('PTTL', key)
  return remainingMs >= 0 and remainingMs
end

local call, KEYS, ARGV = redis.call, KEYS, ARGV
local keyCount = (#KEYS - 1) / 2
local hasAnyLedger = call('EXISTS', unpack(KEYS, keyCount + 2)) > 0
local nowMicros, isPastDeadline = false, false
local reply, grantCount, maxClientToken = false, 0, 0
-- The groups that have operations left for the slow path. The first key of each such operation is
-- also an index of this table, so that no later operation on that key overtakes it.
local deferredGroups = false
-- The numbers of operations, arguments and keys before the current group.
local operationOffset, argumentOffset, keyOffset = 0, 1, 1

while ARGV[argumentOffset + 1] do
  local opcode, durationMs, tokenOrTicket, keysPerOperation, operationCount =
    unpack(ARGV, argumentOffset + 1, argumentOffset + 5)
  argumentOffset = argumentOffset + 5
  keysPerOperation, operationCount = keysPerOperation + 0, operationCount + 0
  local groupEnd = keyOffset + keysPerOperation * operationCount
  local isAcquire = opcode == OP_TRY_ACQUIRE or opcode == OP_ACQUIRE_OR_ENQUEUE
    or opcode == OP_ACQUIRE_OR_ENQUEUE_POLLING
  local requiresOwnership = opcode == OP_RELEASE or opcode == OP_RENEW
  if isAcquire and not nowMicros then
    nowMicros = readTimeMicros()
    isPastDeadline = nowMicros > ARGV[1] + 0
  end
  if opcode == OP_RENEW then maxClientToken = math.max(maxClientToken, tokenOrTicket) end
  -- The group's keys are read in one call, and those that it releases are deleted in one.
  local holders = requiresOwnership and call('MGET', unpack(KEYS, keyOffset + 1, groupEnd))
  local releasedKeys, releasedCount = opcode == OP_RELEASE and {}, 0
  local deferredGroup = false

  for position = 1, operationCount do
    local ownerValue = ARGV[argumentOffset + position]
    local lastIndex = keyOffset + position * keysPerOperation
    local firstIndex = lastIndex - keysPerOperation + 1
    local isContended = deferredGroups and deferredGroups[KEYS[firstIndex]] or hasAnyLedger and (
      keyCount == 1 or call('EXISTS', unpack(KEYS, firstIndex + keyCount, lastIndex + keyCount)) > 0)
    -- A sole holder's renewal concerns no waiter, but its release does.
    local isHandled = opcode == OP_RENEW or requiresOwnership and not isContended
    if isHandled then
      for index = firstIndex, lastIndex do
        isHandled = isHandled and holders[index - keyOffset] == ownerValue
      end
    end

    if isHandled and durationMs ~= '0' then
      -- A renewal, or a release that retains the key.
      for index = firstIndex, lastIndex do
        call('PEXPIRE', KEYS[index], durationMs, opcode == OP_RENEW and 'GT' or 'XX')
        -- This acknowledges the process's handoff, if it had one.
        if isContended then call('ZREM', KEYS[index + keyCount], string.match(ownerValue, '^(.*):')) end
      end
    elseif isHandled and opcode == OP_RELEASE then
      for index = firstIndex, lastIndex do
        releasedCount = releasedCount + 1
        releasedKeys[releasedCount] = KEYS[index]
      end
    elseif isAcquire and not isContended and not isPastDeadline then
      local key, holder = KEYS[firstIndex], holders and holders[firstIndex - keyOffset]
      if not holder then key, holder = acquireFreeKeys(firstIndex, lastIndex, ownerValue, durationMs) end
      if not holder then
        isHandled, grantCount = true, grantCount + 1
        if raiseAccessFrequency then raiseAccessFrequency(KEYS, firstIndex, lastIndex) end
      elseif opcode == OP_TRY_ACQUIRE and not deferredGroups then
        -- A conflict's reply is its negated TTL, since a positive integer is a token.
        local remainingMs = getConflictTtl(key, holder, ownerValue)
        isHandled, reply = remainingMs ~= false, reply or { 0 }
        if isHandled then reply[#reply + 1], reply[#reply + 2] = operationOffset + position, -remainingMs end
        -- One conflict makes more likely, so the rest of the group is read in one call.
        holders = holders or position < operationCount and call('MGET', unpack(KEYS, keyOffset + 1, groupEnd))
      end
    end

    if not isHandled and not deferredGroup then
      -- Its array part lists the positions of the deferred operations.
      deferredGroups, deferredGroup = deferredGroups or {}, {
        opcode = opcode, durationMs = durationMs + 0, tokenOrTicket = tokenOrTicket + 0,
        keysPerOperation = keysPerOperation, operationOffset = operationOffset,
        argumentOffset = argumentOffset, keyOffset = keyOffset,
      }
      deferredGroups[#deferredGroups + 1] = deferredGroup
    end
    if not isHandled then
      deferredGroup[#deferredGroup + 1], deferredGroups[KEYS[firstIndex]] = position, true
    end
  end
  if releasedCount > 0 then call('DEL', unpack(releasedKeys, 1, releasedCount)) end
  operationOffset, argumentOffset = operationOffset + operationCount, argumentOffset + operationCount
  keyOffset = groupEnd
end

local firstToken = (grantCount > 0 or maxClientToken > 0)
  and allocateTokens(grantCount, nowMicros or 0, maxClientToken) or 0
if not reply and not deferredGroups then return firstToken end
reply = reply or {}
reply[1] = firstToken
if not deferredGroups then return reply end
`;
