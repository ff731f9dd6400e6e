#!/bin/sh
# The least that a training job does, with nothing but a shell: it goes on from its checkpoint for
# three steps, saves after each, and leaves a model.
#
# usage: train.sh [--checkpoint-dir DIR]
set -eu

checkpoints=${SPOTTER_CHECKPOINT_DIR:-/opt/ml/checkpoints}
if [ "${1:-}" = --checkpoint-dir ]; then
    checkpoints=$2
fi
mkdir -p "$checkpoints"

last=$(cat "$checkpoints/step" 2>/dev/null || echo 0)
for step in $(seq $((last + 1)) $((last + 3))); do
    echo "$step" >"$checkpoints/step"
    echo "step $step"
done

if [ -n "${SM_MODEL_DIR:-}" ]; then
    cp "$checkpoints/step" "$SM_MODEL_DIR/model.txt"
fi
