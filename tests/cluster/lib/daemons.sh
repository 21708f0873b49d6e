# shellcheck shell=bash
# Starts and stops the cluster's long-lived processes.

# The environment is emptied so that the caller's proxy and ETCD_* settings do not reach the cluster.
daemon() { # NAME COMMAND...
  local name=$1
  shift
  env -i "PATH=$PATH" "BERTH_CLUSTER_DIR=$DIR" "BERTH_TOOLS_DIR=$TOOLS" "BERTH_CLUSTER_DAEMON=$DIR/$name" \
    setsid "$@" >>"$DIR/log/$name.log" 2>&1 </dev/null &
  echo $! >"$DIR/run/$name.pid"
  disown
}

# A pid file can outlive its process, so the pid counts only if its process carries the daemon's mark.
pid_of() { # NAME
  local pid
  pid=$(cat "$DIR/run/$1.pid" 2>/dev/null) &&
    grep -qszxF "BERTH_CLUSTER_DAEMON=$DIR/$1" "/proc/$pid/environ" && echo "$pid"
}

is_running() { pid_of "$1" >/dev/null; }

# Ports and locks are held until the last thread exits.
has_exited() { ! grep -qs '^State:.[^Z]' "/proc/$1"/task/*/status; }

halt() { # NAME
  local pid
  if pid=$(pid_of "$1"); then
    kill -9 "$pid" 2>/dev/null || true
    until_true 30 has_exited "$pid"
  fi
  rm -f "$DIR/run/$1.pid"
}
