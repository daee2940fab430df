import { formatKey, getErrorMessage } from '../../../common/errors.ts';
import { createCommand, isReplyError } from '../protocol/commands.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import { ACL_CHECK_SCRIPT } from '../protocol/server-status.ts';
import type { ReconnectingClient } from './reconnecting-client.ts';

/** Rejects, naming the commands, if the ACL denies any that the batch script needs. */
export async function verifyPermissions(
  client: ReconnectingClient,
  keyLayout: KeyLayout,
): Promise<void> {
  const command = createCommand('eval', ACL_CHECK_SCRIPT, 0, keyLayout.getCounterKey(undefined));
  const deniedCommands = await client.sendCommand<string[]>(command);
  if (deniedCommands.length === 0) return;
  throw new Error(
    `NOPERM This Redis user may not run ${deniedCommands.join(', ')} on the keys ${formatKey(`${keyLayout.prefix}*`)}. Allow that in its ACL, or change keyPrefix.`,
  );
}

/** Some hosted services reject keys of several hash slots without being a Cluster to their clients. */
export async function detectHashSlotEnforcement(
  client: ReconnectingClient,
  keyLayout: KeyLayout,
): Promise<boolean> {
  const prefix = keyLayout.getInternalKeyPrefix(undefined);
  try {
    await client.sendCommand(createCommand('eval', 'return 0', 2, `${prefix}{a}`, `${prefix}{b}`));
    return false;
  } catch (error) {
    // Any other error reply recurs at the first lock, and is reported then.
    if (!isReplyError(error)) throw error;
    return /CROSSSLOT|MOVED|CLUSTERDOWN|same (hash )?slot/i.test(getErrorMessage(error));
  }
}
