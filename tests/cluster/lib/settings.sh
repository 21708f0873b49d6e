# shellcheck shell=bash disable=SC2034
# Where the cluster lives, and the environment that points programs at it.

DIR=$(realpath -m "${BERTH_CLUSTER_DIR:-/var/tmp/berth-cluster}")
TOOLS=$(realpath -m "${BERTH_TOOLS_DIR:-/var/tmp/berth-tools}")
NET=10.213.0 # .1 is the control plane, .1M is machine M, .254 is the host
POD_NET=10.214
SERVICE_NET=10.215.0
PAUSE_IMAGE=berth.test/pause:1
# The exit status of an `up` that started nothing because a cluster is in the way.
ALREADY_UP=3

print_env() {
  # These would send Helm or kubectl elsewhere whatever KUBECONFIG says.
  echo unset KUBERNETES_MASTER HELM_NAMESPACE HELM_DRIVER HELM_PLUGINS HELM_REGISTRY_CONFIG \
    HELM_REPOSITORY_{CACHE,CONFIG} HELM_KUBE{APISERVER,ASGROUPS,ASUSER,CAFILE,CONTEXT,TOKEN,TLS_SERVER_NAME}
  printf 'export %s=%q\n' BERTH_CLUSTER_DIR "$DIR" BERTH_TOOLS_DIR "$TOOLS" \
    KUBECONFIG "$DIR/admin.conf" KUBECACHEDIR "$DIR/kube-cache" KUBERC off \
    HELM_CACHE_HOME "$DIR/helm/cache" HELM_CONFIG_HOME "$DIR/helm/config" HELM_DATA_HOME "$DIR/helm/data"
  printf "export PATH=%q:\"\$PATH\"\n" "$TOOLS/bin"
  if [[ ${HTTPS_PROXY:-}${https_proxy:-} ]]; then
    local direct=${NO_PROXY:-${no_proxy:-}}
    printf 'export %s=%q\n' NO_PROXY "$NET.1${direct:+,$direct}" no_proxy "$NET.1${direct:+,$direct}"
  fi
}

make_tools_dir() {
  mkdir -p "$TOOLS"
  # Anyone can make a directory in /var/tmp, and root runs what is in this one.
  [[ -O $TOOLS ]] || die "$TOOLS belongs to another user: remove it, or set BERTH_TOOLS_DIR"
  mkdir -p "$TOOLS/bin"
}
