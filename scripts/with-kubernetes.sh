#!/usr/bin/env bash
# usage: with-kubernetes.sh COMMAND [ARG...]
#
# Runs COMMAND beside a throw-away Kubernetes cluster of one node and a MinIO server, and exits with
# its code. They run in namespaces of their own, from which no network outside can be reached.
#
# COMMAND has kubectl on its PATH, and these variables:
#
#   KUBECONFIG     The administrator's, with the namespace `default`
#   AWS_*          MinIO, at an address that pods reach too. It has the bucket `test`
#   TEST_IMAGE     An image with python3 and no shell, whose user is not root
#   CONTAINERD_*   What `ctr images import` needs to add an image to the node
#
# The node also has the image localhost/spotter:VERSION, made from the static binary
# $SPOTTER_STATIC, by default dist/spotter. The daemons' logs are in /run/kubernetes/logs.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")

die() {
    echo "with-kubernetes: $*" >&2
    exit 125
}

[ $# -gt 0 ] || die "usage: with-kubernetes.sh COMMAND [ARG...]"
[ "$(id -u)" -eq 0 ] || die "this needs root, to make the cluster's namespaces and run its pods"

export SPOTTER_TOOLS=${SPOTTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/spotter-dev}
"$root/scripts/setup.sh" kubernetes stores </dev/null >&2
if [ -z "${SPOTTER_STATIC:-}" ]; then
    SPOTTER_STATIC=$root/dist/spotter
    [ -e "$SPOTTER_STATIC" ] || make -C "$root" dist </dev/null >&2
fi
[ -x "$SPOTTER_STATIC" ] || die "SPOTTER_STATIC is $SPOTTER_STATIC, which is not a program"
export SPOTTER_STATIC

# The caller's own accounts and proxies do not apply inside.
unset "${!AWS_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export AWS_ACCESS_KEY_ID=testuser AWS_SECRET_ACCESS_KEY=testsecret123
export AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1
export AWS_ENDPOINT_URL=http://10.78.0.1:9000 AWS_EC2_METADATA_DISABLED=true
export KUBECONFIG=/run/kubernetes/kubeconfig KUBECACHEDIR=/run/kubernetes/cache
export CONTAINERD_ADDRESS=/run/containerd/containerd.sock CONTAINERD_NAMESPACE=k8s.io
export TEST_IMAGE=localhost/python:test
export PATH=/run/kubernetes/bin:$PATH

exec unshare --net --mount --uts --ipc --pid /usr/bin/python3 -I \
    "$root/scripts/kubernetes/box.py" "$root/scripts/kubernetes/cluster.sh" "$@"
