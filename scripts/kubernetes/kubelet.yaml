apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /run/kubernetes/volume-plugins
tlsCertFile: /run/kubernetes/tls.crt
tlsPrivateKeyFile: /run/kubernetes/tls.key
resolvConf: ""

# Nothing outside the cluster's own network can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# The machine's cgroups, swap and firewall are left alone, so no limit is enforced.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0

# Images cannot be pulled again, so none is ever removed. No pod is evicted for want of space.
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
