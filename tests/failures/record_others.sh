#!/bin/bash
# Makes recorded/other-*.log again: what real programs of several languages print as they fail.
# Usage: record_others.sh PYTHON, one that has rich, typer, hydra-core, loguru, scikit-learn, papermill,
# nbconvert and ipykernel. java, Rscript, node, ruby, perl, lua, rustc and g++ must be on PATH.
# shellcheck disable=SC2016
set -u
here=$(cd "$(dirname "$0")" && pwd)
python=$1
prefix=$("$python" -c 'import sys; print(sys.prefix)')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
cp "$here"/programs/others/* .
export PYTHONUNBUFFERED=1 PATH=$prefix/bin:$PATH

record() {
    local name=$1
    shift
    "$@" 2>&1 | sed "s|$work|/opt/ml/code|g; s|$prefix|/opt/conda|g" >"$here/recorded/other-$name.log"
    echo "$name: ${PIPESTATUS[0]}"
}

# Writes $3 to the file $2, and runs that with the rest of the arguments.
script() {
    printf '%s\n' "$3" >"$2"
    record "$1" "${@:4}" "$2"
}

for way in plain chain typer logged; do
    record "rich-$way" "$python" "$work/boxed.py" $way
done
FORCE_COLOR=1 COLUMNS=40 record rich-narrow "$python" "$work/boxed.py" chain
for way in instantiate key own; do
    record "hydra-$way" "$python" "$work/configured.py" +way=$way
done
record hydra-override "$python" "$work/configured.py" lr=3
record loguru "$python" "$work/swallowed.py"
script node-file train.js 'require("fs").readFileSync("houses.csv")' node
script node-type train.js 'const batch = undefined; console.log(batch.labels)' node
script perl train.pl 'open(my $f, "<", "houses.csv") or die "no houses: $!";' perl
script awk train.awk 'BEGIN { print nothing(1) }' awk -f
script make Makefile $'all:\n\tcp houses.csv data/' make -f
script r-file train.R 'read.csv("houses.csv")' Rscript
script r-stop train.R $'fit <- function(x) stop("the matrix of covariates is singular, so that nothing fits")\nfit(1)' Rscript
script r-library train.R 'library(xgboost)' Rscript
script ruby train.rb $'def rate(text) = Float(text)\nrate("fast")' ruby
script lua train.lua $'local batch\nprint(batch.labels)' lua
echo '#include <vector>
int main() { return std::vector<int>(1)[3]; }' >index.cc
g++ -D_GLIBCXX_ASSERTIONS index.cc -o index && record cpp-check ./index
rustc train.rs && RUST_BACKTRACE=1 record rust ./train
record java java Train.java
record sklearn "$python" "$work/search.py"
record papermill "$python" -m papermill cells.ipynb out.ipynb
record nbconvert "$python" -m nbconvert --execute --to notebook cells.ipynb
record ipython "$python" -m IPython cells.ipynb
