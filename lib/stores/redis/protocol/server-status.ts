import { RESERVED_PREFIX } from '../../../common/owner-value.ts';
import { computeSha1 } from './commands.ts';

/** The heartbeat. Its first line makes Redis reject it wherever a write would be rejected. */
export const SERVER_STATUS_SCRIPT = /* lua */ `#!lua flags=allow-oom
-- KEYS, ARGV  none
-- Reply       RawServerStatus
local function readOrEmpty(...)
  local text = redis.pcall(...)
  return type(text) == 'string' and text or ''
end
local info = readOrEmpty('INFO', 'server', 'replication', 'persistence', 'memory')
  .. readOrEmpty('CLUSTER', 'INFO')

local time = redis.call('TIME')
local reply = { time[1] * 1e6 + time[2] }
for _, name in ipairs({ 'run_id', 'master_replid2', 'uptime_in_seconds', 'rdb_last_load_keys_loaded',
  'maxmemory_policy', 'cluster_state' }) do
  reply[#reply + 1] = string.match(info, name .. ':([^\\r]*)') or ''
end
-- A replica reports each second. A partitioned one is listed as online for another minute.
local onlineCount, responsiveCount = 0, 0
for fields in string.gmatch(info, 'state=online([^\\r]*)') do
  onlineCount = onlineCount + 1
  if tonumber(string.match(fields, 'lag=(%d+)') or 0) <= 2 then responsiveCount = responsiveCount + 1 end
end
reply[#reply + 1] = onlineCount
reply[#reply + 1] = responsiveCount
return reply
`;

/** Redis 7.0 does not say which command of a script it denied, so they are checked beforehand. */
export const ACL_CHECK_SCRIPT = /* lua */ `
-- ARGV   a key under the prefix
-- Reply  the commands that locks need and that this user may not run on that key
local key, deniedCommands = ARGV[1], {}
for _, command in ipairs({
  { 'TIME' }, { 'GET', key }, { 'MGET', key }, { 'SET', key, '' }, { 'DEL', key }, { 'EXISTS', key },
  { 'TYPE', key }, { 'PTTL', key }, { 'PEXPIRE', key, '1' }, { 'PEXPIREAT', key, '1' },
  { 'ZADD', key, '1', '' }, { 'ZREM', key, '' }, { 'ZSCORE', key, '' }, { 'ZCOUNT', key, '0', '1' },
  { 'ZRANGE', key, '0', '1' }, { 'ZREMRANGEBYSCORE', key, '0', '1' },
}) do
  -- Not every hosted service has acl_check_cmd.
  local wasChecked, isAllowed = pcall(function() return redis.acl_check_cmd(unpack(command)) end)
  if wasChecked and not isAllowed then deniedCommands[#deniedCommands + 1] = command[1] end
end
return deniedCommands
`;

/** The strings are empty where `INFO` is denied. */
export type RawServerStatus = [
  timeMicros: number,
  runId: string,
  previousReplicationId: string,
  uptimeSeconds: string,
  loadedKeyCount: string,
  evictionPolicy: string,
  clusterState: string,
  onlineReplicaCount: number,
  responsiveReplicaCount: number,
];

export interface ReplicaCounts {
  readonly onlineCount: number;
  /** The online replicas that have reported within the last 2 s. */
  readonly responsiveCount: number;
}

/** Where `INFO` is denied, only `timeMicros` is known, and the strings are empty. */
export interface ServerStatus {
  readonly timeMicros: number;
  readonly runId: string;
  /** Changes with each restart and each promotion. */
  readonly epochId: string;
  readonly wasAlwaysPrimary: boolean;
  readonly uptimeSeconds: number;
  /** The number of keys that the server loaded from a snapshot when it started. */
  readonly loadedKeyCount: number;
  readonly evictionPolicy: string;
  /** Empty on a server that is not a Cluster node. */
  readonly clusterState: string;
  readonly replicaCounts: ReplicaCounts;
}

export function parseServerStatus(reply: RawServerStatus): ServerStatus {
  const [
    timeMicros,
    runId,
    previousReplicationId,
    uptime,
    loadedKeys,
    evictionPolicy,
    clusterState,
    onlineCount,
    responsiveCount,
  ] = reply;
  return {
    timeMicros,
    runId,
    epochId: runId && computeSha1(runId + previousReplicationId).slice(0, 12),
    wasAlwaysPrimary: /^0+$/.test(previousReplicationId),
    uptimeSeconds: Number(uptime),
    loadedKeyCount: Number(loadedKeys),
    evictionPolicy,
    clusterState,
    replicaCounts: { onlineCount, responsiveCount },
  };
}

/**
 * The script whose presence in the script cache records that an epoch's restart grace has ended.
 * It includes `graceMs`, so that an app with a shorter grace does not end that of another.
 */
export function buildOpenEpochMarker(epochId: string, graceMs: number): string {
  return `-- ${RESERVED_PREFIX}open ${epochId} ${graceMs}`;
}
