#!/usr/bin/env bash
# Starts the daemons of with-kubernetes.sh in its new namespaces, and returns once pods can run.
set -euo pipefail

if [ "$$" -ne 2 ]; then
    echo "cluster.sh changes mounts and the network, so only with-kubernetes.sh may run it" >&2
    exit 1
fi

here=$(dirname "$(readlink -f "$0")")
state=/run/kubernetes
address=10.78.0.1 # AWS_ENDPOINT_URL has this address too.
deadline_s=120
SPOTTER_TOOLS=$(readlink -f "$SPOTTER_TOOLS")
SPOTTER_STATIC=$(readlink -f "$SPOTTER_STATIC")
PATH=$SPOTTER_TOOLS/kubernetes/bin:/usr/sbin:/usr/bin:/sbin:/bin
declare -A pids
umask 022

fail() {
    echo "with-kubernetes: $2; the log of $1 ends:" >&2
    tail -n 20 "$state/logs/$1" >&2
    exit 1
}

# start NAME COMMAND...: runs COMMAND in the background, with a log of that name.
start() {
    "${@:2}" >"$state/logs/$1" 2>&1 &
    pids[$1]=$!
}

# await NAME WHAT COMMAND...: repeats COMMAND until it succeeds. It depends on the daemon NAME.
await() {
    local end=$((SECONDS + deadline_s)) name
    until timeout 30 "${@:3}" >"$state/answer" 2>&1; do
        for name in "${!pids[@]}"; do
            kill -0 "${pids[$name]}" 2>/dev/null || fail "$name" "$name has exited"
        done
        if [ "$SECONDS" -ge "$end" ]; then
            tail -n 5 "$state/answer" >&2
            fail "$1" "waited $deadline_s s for $2"
        fi
        sleep 0.2
    done
}

# await_api NAME WHAT PATH [TEXT]: waits until the API server has PATH, with TEXT in it.
# curl is used because kubectl takes far more processor time to start.
await_api() {
    # shellcheck disable=SC2016
    await "$1" "$2" sh -c 'curl -qfsS --cacert tls.crt --oauth2-bearer "$1" "$2" | grep -F "$3"' \
        sh "$token" "https://$address:6443$3" "${4:-}"
}

# Prepares what COMMAND shares with the daemons.
make_box() {
    local point
    mount -t proc proc /proc
    mount -t tmpfs -o mode=755 run /run
    mount -t tmpfs shm /dev/shm
    mkdir -p $state/{bin,cni,images,logs}
    cd $state
    ln -s "$SPOTTER_TOOLS/kubernetes/bin/kubectl" bin/

    # crun refuses to run beside hybrid cgroups, and none may be written to in any case.
    for point in $(findmnt -rn -o TARGET -R /sys/fs/cgroup); do
        mount -o remount,bind,ro "$point"
    done
    if mountpoint -q /sys/fs/cgroup/unified; then
        umount /sys/fs/cgroup/unified
    fi

    hostname node
    printf '127.0.0.1 localhost\n%s node\n' $address >hosts
    mount --bind hosts /etc/hosts
    # Without a name server, a pull fails at once. A link into /run already leads nowhere.
    if [ -e /etc/resolv.conf ]; then
        mount --bind /dev/null /etc/resolv.conf
    fi
    ip link set lo up
    # A bridge without a hardware address of its own changes it as pods come and go.
    ip link add pods address 02:00:00:00:00:01 up type bridge
    ip address add $address/16 dev pods
}

# Makes the mount namespace in which the command prefix $on_node runs containerd and the kubelet.
# The kubelet insists on settings of the whole machine, so it is shown files that already have them.
make_node() {
    local point setting
    start node unshare --mount sleep infinity
    await node "the node's mounts" test ! "/proc/${pids[node]}/ns/mnt" -ef /proc/self/ns/mnt
    on_node=(nsenter --target "${pids[node]}" --mount --wdns="$state")
    for point in /var/lib /var/log; do
        "${on_node[@]}" mount -t tmpfs -o mode=755 node "$point"
    done
    for point in /proc/sys/{fs,kernel,vm}; do
        "${on_node[@]}" mount --bind -o ro "$point" "$point"
    done
    for setting in kernel/{panic=10,panic_on_oops=1} vm/{overcommit_memory=1,panic_on_oom=0} \
        kernel/keys/root_max{keys=1000000,bytes=25000000}; do
        echo "${setting#*=}" >"${setting##*/}"
        "${on_node[@]}" mount --bind "${setting##*/}" "/proc/sys/${setting%=*}"
    done
    "${on_node[@]}" mount --make-rshared /
}

# One key serves for TLS and signs the service accounts' tokens.
write_credentials() {
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens.csv
    openssl ecparam -genkey -name prime256v1 -noout -out tls.key
    openssl req -x509 -key tls.key -subj /CN=node -addext "subjectAltName=IP:$address" -out tls.crt
    cat >"$KUBECONFIG" <<EOF
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin, namespace: default}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
  - name: test
    cluster:
      server: https://$address:6443
      certificate-authority-data: $(base64 -w0 tls.crt)
EOF
}

start_api_server() {
    start etcd etcd --data-dir etcd --unsafe-no-fsync --heartbeat-interval 50 \
        --election-timeout 250
    await etcd etcd curl -qfsS http://127.0.0.1:2379/health
    # The node's controller would take seconds to lift the taint that a new node is given.
    start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
        --advertise-address $address --tls-cert-file tls.crt --tls-private-key-file tls.key \
        --token-auth-file tokens.csv --authorization-mode RBAC \
        --service-account-issuer https://node --service-account-key-file tls.key \
        --service-account-signing-key-file tls.key --service-cluster-ip-range 10.96.0.0/24 \
        --kubelet-preferred-address-types InternalIP --enable-priority-and-fairness=false \
        --disable-admission-plugins TaintNodesByCondition
}

start_minio() {
    # A folder is a bucket. Without MINIO_CI_CD it sets aside a gigabyte of buffers.
    mkdir -p minio/test
    start minio env -i HOME=$state MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CI_CD=1 \
        MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" \
        "$SPOTTER_TOOLS/stores/bin/minio" server minio --quiet --address "${AWS_ENDPOINT_URL#*//}"
}

start_containerd() {
    printf '#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n' >crun
    chmod +x crun
    cat >cni/pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "${address%.*}.0/16", "gateway": "$address"}}]}
EOF
    start containerd "${on_node[@]}" containerd --config "$here/containerd.toml"
}

import_images() {
    local archive
    PYTHONPATH=$here/../../packaging timeout $deadline_s /usr/bin/python3 -B "$here/images.py" images
    await containerd containerd test -S "$CONTAINERD_ADDRESS"
    for archive in images/*.tar; do
        await containerd "the import of $archive" ctr images import "$archive"
        rm "$archive"
    done
}

start_api_clients() {
    local options=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
    start kubelet "${on_node[@]}" kubelet --kubeconfig "$KUBECONFIG" --node-ip $address \
        --config "$here/kubelet.yaml"
    start kube-controller-manager kube-controller-manager "${options[@]}" \
        --service-account-private-key-file tls.key --root-ca-file tls.crt \
        --flex-volume-plugin-dir $state/volume-plugins --kube-api-qps 200 --kube-api-burst 400 \
        --controllers '*,-node-lifecycle-controller'
    start kube-scheduler kube-scheduler "${options[@]}"
}

make_box
write_credentials
start_api_server
start_minio
make_node
start_containerd
import_images
await_api kube-apiserver "the API server" /readyz
start_api_clients
await minio "the bucket" curl -qfsS --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
    --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" --head "$AWS_ENDPOINT_URL/test" \
    --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD'
await_api kubelet "the node" /api/v1/nodes/node '"KubeletReady"'
for object in serviceaccounts/default configmaps/kube-root-ca.crt; do
    await_api kube-controller-manager $object /api/v1/namespaces/default/$object
done
