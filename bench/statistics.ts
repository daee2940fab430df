/** Interpolates linearly between adjacent values, so the median of two values is their mean. */
export function getQuantile(values: number[], probability: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * probability;
  const [lower, upper] = [sorted[Math.floor(position)]!, sorted[Math.ceil(position)]!];
  return lower + (upper - lower) * (position % 1);
}

export function getMedian(values: number[]): number {
  return getQuantile(values, 0.5);
}

/** Half the range, as a fraction of the median. */
export function getRelativeSpread(values: number[]): number {
  const range = Math.max(...values) - Math.min(...values);
  return range === 0 ? 0 : range / 2 / Math.abs(getMedian(values));
}
