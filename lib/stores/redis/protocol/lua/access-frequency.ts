/**
 * Part of the batch script under an LFU eviction policy. A new key has the lowest access counter of
 * all, so Redis would evict a lock before any cache entry that has been read.
 */
export const ACCESS_FREQUENCY = /* lua */ `
-- Requires  nothing
-- Defines   raiseAccessFrequency

-- Raises the access counters of keys[firstIndex] to keys[lastIndex].
local function raiseAccessFrequency(keys, firstIndex, lastIndex)
  for index = firstIndex, lastIndex do
    local key = keys[index]
    local payload = redis.pcall('DUMP', key)
    -- To RESTORE, a TTL of 0 means no expiry.
    local ttlMs = string.format('%d', math.max(redis.call('PTTL', key), 1))
    if payload.err or redis.pcall('RESTORE', key, ttlMs, payload, 'REPLACE', 'FREQ', '255').err then
      -- The ACL denies it. The counter is logarithmic: 100 reads raise it from 5 to about 10.
      for _ = 1, 100 do redis.call('MGET', key) end
    end
  end
end
`;

/** In place of {@link ACCESS_FREQUENCY}, under any other policy. */
export const NO_ACCESS_FREQUENCY = /* lua */ `
-- Requires  nothing
-- Defines   raiseAccessFrequency
local raiseAccessFrequency = false
`;
