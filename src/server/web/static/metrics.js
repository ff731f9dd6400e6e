// Which of a job's metrics matter most. The server says which way is better: that is the `goal`.

const HELD_OUT = /(^|[^a-z])(val|valid|validation|eval|test|dev)([^a-z]|$)/i;
const [TRAINING_LOSS, HELD_OUT_LOSS, SCORE, OTHER] = [0, 1, 2, 3];
const LEADING_MAX = 3;

export const isLoss = ({ name, goal }) => goal === "Lowest" && /loss/i.test(name);
export const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });

/** The Goals of several of the server's answers. */
export const goalsOf = (answers) =>
  new Map(answers.flatMap((answer) => Object.entries(answer.Goals ?? {})));

function kindOf(metric) {
  if (isLoss(metric)) return HELD_OUT.test(metric.name) ? HELD_OUT_LOSS : TRAINING_LOSS;
  return metric.goal === "Highest" ? SCORE : OTHER;
}

/** Losses first, then scores such as an accuracy. */
export const inOrder = (metrics) =>
  metrics.toSorted((a, b) => kindOf(a) - kindOf(b) || byName(a, b));

/**
 * The three to show first: a training loss, a held-out loss and a score, as far as there are such.
 * Of each kind it takes the one of most `weight`, and then the shortest name, which is the whole
 * and not a part: "loss" rather than "box_loss".
 */
export function leading(metrics, weight) {
  const ranked = inOrder(metrics).sort((a, b) => weight(b) - weight(a));
  const plainest = ranked.toSorted(
    (a, b) =>
      weight(b) - weight(a) ||
      HELD_OUT.test(b.name) - HELD_OUT.test(a.name) ||
      a.name.length - b.name.length,
  );
  const firsts = [TRAINING_LOSS, HELD_OUT_LOSS, SCORE].flatMap(
    (kind) => plainest.find((metric) => kindOf(metric) === kind) ?? [],
  );
  return inOrder([...new Set([...firsts, ...ranked])].slice(0, LEADING_MAX));
}

/** Of the finite values, the best; undefined if the name does not tell, or nothing is better. */
export function bestOf(values, goal) {
  const finite = values.filter(Number.isFinite);
  if (!goal || finite.length === 0 || new Set(values).size < 2) return undefined;
  return goal === "Highest" ? Math.max(...finite) : Math.min(...finite);
}
