import { describe, expect, it } from '@jest/globals';
import {
  computeEpochTransition,
  type EpochObservation,
  type EpochState,
  INITIAL_EPOCH_STATE,
} from '../../lib/stores/redis/connection/epoch-transition.ts';
import type { ServerStatus } from '../../lib/stores/redis/protocol/server-status.ts';

const GRACE_MS = 3000;

function applyObservation(
  previous: EpochState,
  status: Partial<ServerStatus>,
  observation: Partial<EpochObservation> = {},
) {
  const defaultStatus = {
    epochId: 'a',
    timeMicros: 1,
    uptimeSeconds: 60,
    loadedKeyCount: 0,
    wasAlwaysPrimary: true,
  };
  return computeEpochTransition(
    previous,
    {
      status: { ...defaultStatus, ...status } as ServerStatus,
      socketGeneration: 0,
      hasOpenMarker: false,
      isUptimeReliable: true,
      now: 0,
      ...observation,
    },
    GRACE_MS,
  );
}

describe('computeEpochTransition', () => {
  const openState = applyObservation(INITIAL_EPOCH_STATE, {}).state;

  it.each([
    ['a long uptime', {}, {}, 'open'],
    ['a short uptime', { uptimeSeconds: 3 }, {}, 'grace'],
    ['a short uptime and the open marker', { uptimeSeconds: 0 }, { hasOpenMarker: true }, 'open'],
    ['an uptime that was spent loading a snapshot', { loadedKeyCount: 600_000 }, {}, 'grace'],
    ['the uptime of a promoted replica', { wasAlwaysPrimary: false }, {}, 'grace'],
    ['a long uptime after an outage', {}, { isUptimeReliable: false }, 'grace'],
  ])('selects the first phase for %s', (_title, status, observation, expectedPhase) => {
    expect(applyObservation(INITIAL_EPOCH_STATE, status, observation).state.phase).toBe(
      expectedPhase,
    );
  });

  it('stays open, but reports possible data loss, after a reconnection to the same epoch', () => {
    expect(
      applyObservation(openState, {}, { socketGeneration: 1, isUptimeReliable: false }),
    ).toMatchObject({ state: { phase: 'open' }, mayHaveLostData: true });
  });

  it('opens a new epoch only when restartGrace has elapsed', () => {
    const status = { epochId: 'b', uptimeSeconds: 0 };
    const { state } = applyObservation(openState, status);
    expect(applyObservation(state, status, { now: GRACE_MS - 1 }).state.phase).toBe('grace');
    expect(applyObservation(state, status, { now: GRACE_MS }).state.phase).toBe('open');
  });
});
