#!/bin/bash
# Makes recorded/torch-*.log and recorded/pip-*.log again, with the paths of a training container.
# Usage: record.sh PYTHON, one that has PyTorch and pip.
set -u
here=$(cd "$(dirname "$0")" && pwd)
python=$1
prefix=$("$python" -c 'import sys; print(sys.prefix)')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
cp "$here/programs/torch_faults.py" train.py
export PYTHONUNBUFFERED=1 PYTHONFAULTHANDLER=1 OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo

record() {
    local name=$1
    shift
    "$@" 2>&1 | sed "s|$work|/opt/ml/code|g; s|$prefix|/opt/conda|g; s|$(hostname)|algo-1|g" \
        >"$here/recorded/$name.log"
    echo "$name: ${PIPESTATUS[0]}"
}

# Runs a command with 1 MiB in the folder $1.
cramped() {
    # shellcheck disable=SC2016
    unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=1m none "$0" && exec "$@"' "$@"
}

for way in shapes state_dict worker worker_killed spawn_worker spawn_killed; do
    record "torch-$way" "$python" "$work/train.py" $way
done
for way in rank_lingers rank_killed rank_crashes rank_exits rank_before_init; do
    record "torch-$way" "$python" -m torch.distributed.run --nproc-per-node 2 \
        --master-addr 127.0.0.1 --master-port 29617 "$work/train.py" $way
done
mkdir small
TMPDIR=$work/small record torch-save cramped small "$python" "$work/train.py" save
record torch-shared_memory cramped /dev/shm "$python" "$work/train.py" shared_memory

pip=("$python" -m pip --isolated install --disable-pip-version-check --target "$work/out")
export PIP_CONFIG_FILE=/dev/null
mkdir raises compiles
echo 'raise RuntimeError("CUDA_HOME is not set")' >raises/setup.py
echo '#include <nccl_absent.h>' >compiles/fast.c
echo 'from setuptools import Extension, setup
setup(name="fast", ext_modules=[Extension("fast", ["fast.c"])])' >compiles/setup.py
record pip-no_match "${pip[@]}" --no-index demo-pkg==9
record pip-no_network unshare --map-root-user --net \
    "${pip[@]}" --retries 1 --index-url http://127.0.0.1:9/simple demo-pkg==9
record pip-build_raises "${pip[@]}" --no-index --no-build-isolation ./raises
CC=gcc record pip-build_compiles "${pip[@]}" --no-index --no-build-isolation ./compiles
