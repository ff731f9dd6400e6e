// The axes of a chart. Each has `at`, from a value to a fraction of its length, and its `ticks`.

const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];

const finite = (value) => Math.min(Math.max(value, -Number.MAX_VALUE), Number.MAX_VALUE);

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
}

export const timeStep = (rough) =>
  TIME_STEPS.find((step) => step >= rough) ?? 86400 * roundStep(rough / 86400);
export const wholeStep = (rough) => Math.max(roundStep(rough), 1);

export function linear(low, high, tickCount, chooseStep = roundStep) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low === 0 ? 0 : finite(low - margin), finite(high + margin)];
  }
  const half = high / 2 - low / 2; // the whole may be too large for a number
  const step = chooseStep((half / tickCount) * 2);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high && ticks.length <= 2 * tickCount; n++)
    ticks.push(n * step);
  return { at: (value) => (value / 2 - low / 2) / half, ticks };
}

export function logarithmic(low, high, tickCount) {
  if (high <= low) [low, high] = [low / 2 || low, finite(high * 2)];
  const powers = linear(Math.log10(low), Math.log10(high), tickCount, wholeStep);
  const ticks =
    powers.ticks.length > 1
      ? powers.ticks.map((power) => 10 ** power)
      : linear(low, high, tickCount).ticks;
  return { at: (value) => powers.at(Math.log10(value)), ticks };
}
