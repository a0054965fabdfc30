# Functions that give the tests a temporary PostgreSQL server on 127.0.0.1. Source this file.

find_postgresql() {
  compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -1 | xargs -r dirname
}

install_postgresql() {
  if [ -n "$(find_postgresql)" ]; then return; fi
  export DEBIAN_FRONTEND=noninteractive
  local settings=/etc/postgresql-common/createcluster.d
  {
    # Without a default cluster, the package starts no system service.
    mkdir -p $settings && echo 'create_main_cluster = false' >$settings/periop.conf &&
      apt-get update -qq && apt-get install -qq --no-install-recommends postgresql
  } >/dev/null || echo "PostgreSQL could not be installed, so its tests will be skipped."
}

# The server refuses to run as root.
run_postgresql_program() {
  local command=("$(find_postgresql)/$1" "${@:2}")
  if [ "$(id -u)" = 0 ]; then command=(runuser -u postgres -- "${command[@]}"); fi
  (cd "$postgresql_directory" && "${command[@]}")
}

# Exports PERIOP_TEST_POSTGRESQL_URL. Returns 1 if an installed server does not start.
start_postgresql() {
  if [ -z "$(find_postgresql)" ]; then return; fi
  local password port
  password=$(python3 -c 'import secrets; print(secrets.token_hex(16))')
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  postgresql_directory=$(mktemp -d /tmp/periop-postgresql.XXXXXX)  # TMPDIR may be private to root
  echo "$password" >"$postgresql_directory/password"
  if [ "$(id -u)" = 0 ]; then chown -R postgres "$postgresql_directory"; fi
  local options="-h 127.0.0.1 -p $port -k $postgresql_directory -c fsync=off"
  if run_postgresql_program initdb -D data -U periop --pwfile=password --auth=scram-sha-256 \
    --encoding=UTF8 --no-locale --no-sync >/dev/null &&
    run_postgresql_program pg_ctl start -D data -l server.log -w -o "$options" >/dev/null; then
    export PERIOP_TEST_POSTGRESQL_URL="postgresql+psycopg://periop:$password@127.0.0.1:$port/postgres"
  else
    echo "PostgreSQL did not start."
    cat "$postgresql_directory/server.log"
    return 1
  fi
}

stop_postgresql() {
  if [ -z "${postgresql_directory:-}" ]; then return; fi
  run_postgresql_program pg_ctl stop -D data -m immediate >/dev/null || true
  rm -rf "$postgresql_directory"
  unset postgresql_directory PERIOP_TEST_POSTGRESQL_URL
}
