export const percentile = (values, part) =>
  values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(part * values.length))];

export const summarise = (values) => ({
  median: percentile(values, 0.5),
  min: Math.min(...values),
  max: Math.max(...values),
});

/** Cycles a second of `callers` loops, each on keys that nobody else uses. */
export async function throughput(cycle, callers, duration) {
  const began = performance.now();
  let count = 0;
  const caller = async (id) => {
    for (let round = 0; performance.now() - began < duration; round++, count++) {
      await cycle(`order:${id}:${round % 1000}`);
    }
  };
  await Promise.all(Array.from({ length: callers }, (_, id) => caller(id)));
  return (count * 1000) / (performance.now() - began);
}

/** Measures each contender once a round, starting with a different one each time. */
export async function interleave(names, rounds, measure) {
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const index of names.keys()) {
      const name = names[(index + round) % names.length];
      samples[name].push(await measure(name));
    }
  }
  return samples;
}

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}
