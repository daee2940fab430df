import type { FailureLog } from '../../common/failure-log.ts';

/** How long to wait for the remaining servers once a majority has responded without agreeing. */
const SLOW_SERVER_TIMEOUT_MS = 25;

/** Returns the smallest number that is more than half of `serverCount`. */
export function getQuorumSize(serverCount: number): number {
  return Math.floor(serverCount / 2) + 1;
}

/**
 * Settles as soon as the result is known, so that a failed minority adds no latency: true once a
 * majority is true, false once that is impossible, and a rejection if too many failed to decide.
 * Each server's failure goes to `failureLog`, since no caller receives that of a minority.
 */
export function waitForMajority(
  responses: readonly Promise<boolean>[],
  failureLog: FailureLog,
): Promise<boolean> {
  return countResponses(responses, failureLog, undefined);
}

/** As `waitForMajority`, but false after a short timeout if a majority has responded and is split. */
export function waitForMajorityOrTimeout(
  responses: readonly Promise<boolean>[],
  failureLog: FailureLog,
): Promise<boolean> {
  return countResponses(responses, failureLog, performance.now());
}

/** The timeout applies only with `startedAt`, and grows with the latency of the responses so far. */
function countResponses(
  responses: readonly Promise<boolean>[],
  failureLog: FailureLog,
  startedAt: number | undefined,
): Promise<boolean> {
  const quorumSize = getQuorumSize(responses.length);
  const maxMinoritySize = responses.length - quorumSize;
  const errors: Error[] = [];
  let trueCount = 0;
  let falseCount = 0;
  let timer: NodeJS.Timeout | undefined;
  return new Promise((resolve, reject) => {
    const settleIfDecided = (): void => {
      clearTimeout(timer);
      const pendingCount = responses.length - trueCount - falseCount - errors.length;
      if (trueCount >= quorumSize || falseCount > maxMinoritySize) {
        resolve(trueCount >= quorumSize);
      } else if (startedAt !== undefined && trueCount + falseCount >= quorumSize) {
        if (pendingCount === 0) resolve(false);
        else
          timer = setTimeout(
            resolve,
            SLOW_SERVER_TIMEOUT_MS + performance.now() - startedAt,
            false,
          );
      } else if (pendingCount === 0 || errors.length > maxMinoritySize) {
        const message = `${errors.length} of ${responses.length} servers failed, leaving no majority: ${errors[0]!.message}`;
        reject(new AggregateError(errors, message));
      }
    };
    const onResponse = (isTrue: boolean): void => {
      if (isTrue) trueCount++;
      else falseCount++;
      settleIfDecided();
    };
    const onError = (error: Error): void => {
      failureLog.warn('A server of the quorum failed', error);
      errors.push(error);
      settleIfDecided();
    };
    for (const response of responses) response.then(onResponse, onError);
  });
}
