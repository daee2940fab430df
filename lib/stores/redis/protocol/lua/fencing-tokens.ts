/** Part of the batch script: the server's clock and the fence counter. */
export const FENCING_TOKENS = /* lua */ `
-- Requires  KEYS[1]
-- Defines   readTimeMicros, allocateTokens

local function readTimeMicros()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Allocates count tokens, none of them below minToken, and makes later ones exceed clientToken.
-- Returns the first of them, and the last that was granted before. With a count and a clientToken
-- of 0, it writes nothing.
--
-- The counter holds the last token granted here; then, if greater, one observed from a client.
local function allocateTokens(count, minToken, clientToken)
  local counter = redis.call('GET', KEYS[1]) or '0'
  local lastGrantedToken, observedToken = tonumber(counter), 0
  if not lastGrantedToken then
    lastGrantedToken, observedToken = string.match(counter, '(%d+) (%d+)')
    lastGrantedToken, observedToken = tonumber(lastGrantedToken), tonumber(observedToken)
  end
  local firstToken = math.max(lastGrantedToken + 1, observedToken + 1, clientToken + 1, minToken)
  -- tostring would round to 14 digits.
  if count > 0 then
    redis.call('SET', KEYS[1], string.format('%d', firstToken + count - 1))
  elseif clientToken > lastGrantedToken and clientToken > observedToken then
    redis.call('SET', KEYS[1], string.format('%d %d', lastGrantedToken, clientToken))
  end
  return firstToken, lastGrantedToken
end
`;

/** A write that changes nothing, so that a following `WAIT` covers all that was written before it. */
export const REWRITE_COUNTER_SCRIPT = /* lua */ `
-- KEYS   the fence counter
-- Reply  nil
redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]) or '0')
`;
