# shellcheck shell=bash
# Certificates and kubeconfigs.

new_cert() { # NAME SUBJECT OPENSSL-OPTION...
  local output
  output=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "$2" \
    -keyout "$DIR/pki/$1.key" -out "$DIR/pki/$1.crt" "${@:3}" 2>&1) || die "cannot make a certificate: $output"
}

signed_cert() { # NAME SUBJECT OPENSSL-OPTION...
  new_cert "$@" -CA "$DIR/pki/ca.crt" -CAkey "$DIR/pki/ca.key" -addext basicConstraints=CA:FALSE
}

write_kubeconfig() { # NAME SUBJECT
  signed_cert "$1" "$2"
  cat >"$DIR/$1.conf" <<YAML
apiVersion: v1
kind: Config
current-context: berth-test
clusters: [{name: berth-test, cluster: {server: "https://$NET.1:6443", certificate-authority: "$DIR/pki/ca.crt"}}]
users: [{name: berth-test, user: {client-certificate: "$DIR/pki/$1.crt", client-key: "$DIR/pki/$1.key"}}]
contexts: [{name: berth-test, context: {cluster: berth-test, user: berth-test}}]
YAML
}

make_pki() {
  new_cert ca /CN=berth-test
  openssl genrsa -out "$DIR/pki/sa.key" 2048 2>/dev/null
  signed_cert api /CN=kube-apiserver -addext "subjectAltName=IP:$NET.1,IP:$SERVICE_NET.1,DNS:kubernetes.default.svc"
  write_kubeconfig admin /O=system:masters/CN=admin
}
