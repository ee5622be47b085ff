#!/bin/sh
# Runs two gateways under wrk, kills their Redis and starts it again, and asks
# MariaDB how many connections it refused. It fails if there are any, or if a key that
# exists was not served. Every server is the script's own, on loopback, and ends with
# it. README.md lists the variables.
set -eu
cd "$(dirname "$0")"
PATH=$PATH:/usr/sbin
: "${PHASE:=10}" "${HOLD:=0}" "${REDIS_PORT:=16379}" "${DB_PORT:=13306}"
DB_PASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export REDIS_PORT DB_PORT DB_PASSWORD
unset LEVEE_TOKEN

for program in mariadbd mariadb mariadb-install-db redis-server wrk curl jq "${LEVEE:-go}"; do
	command -v "$program" >/dev/null || { echo "$program is not installed" >&2; exit 1; }
done

dir=$(mktemp -d)
mariadb='' redis='' gateways='' load=''
clean_up() {
	for pid in $load $gateways $redis $mariadb; do
		kill "$pid" 2>/dev/null && wait "$pid" || true
	done
	rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# await PID LOG TEXT waits for a server's own word that it is ready, since a port
# that answers may be another program's.
await() {
	for _ in $(seq 600); do
		grep -qs "$3" "$2" && return
		kill -0 "$1" 2>/dev/null || break
		sleep 0.1
	done
	cat "$2" >&2
	exit 1
}

sql() { mariadb --no-defaults --socket="$dir/db.sock" --user="$(id -un)" "$@"; }

start_redis() {
	rm -f "$dir/redis.log"
	redis-server --bind 127.0.0.1 --port "$REDIS_PORT" --dir "$dir" --save '' >"$dir/redis.log" 2>&1 &
	redis=$!
	await "$redis" "$dir/redis.log" 'Ready to accept connections'
}

if [ -z "${LEVEE:-}" ]; then
	LEVEE=$dir/levee
	go build -o "$LEVEE" ../../cmd/levee
fi

echo "Starting MariaDB with a million orders"
set -- --no-defaults --user="$(id -un)" --datadir="$dir/db" --tmpdir="$dir" --skip-name-resolve
mariadb-install-db "$@" --skip-test-db >"$dir/install.log" 2>&1 || { cat "$dir/install.log" >&2; exit 1; }
mariadbd "$@" --socket="$dir/db.sock" --bind-address=127.0.0.1 --port="$DB_PORT" >"$dir/db.log" 2>&1 &
mariadb=$!
await "$mariadb" "$dir/db.log" 'ready for connections'
sql <<SQL
CREATE DATABASE shop;
CREATE USER shop@'127.0.0.1' IDENTIFIED BY '$DB_PASSWORD' WITH MAX_USER_CONNECTIONS 5;
GRANT SELECT ON shop.* TO shop@'127.0.0.1';
SQL
sql shop <orders.sql
start_redis

urls=''
for n in 1 2; do
	"$LEVEE" serve --config levee.yaml --listen 127.0.0.1:0 >"$dir/gateway$n.log" 2>&1 &
	gateways="$gateways $!"
	await $! "$dir/gateway$n.log" Dashboard
	url=$(sed -n 's/^Listening on //p' "$dir/gateway$n.log")
	urls="$urls $url"
	echo "Gateway $n: $url/dashboard/"
done

# So that the run shows the outage, and not a cold start. The single orders stay cold.
echo "Loading the totals that wrk will read"
for url in $urls; do
	curl -fsS --noproxy '*' --retry 5 "$url/v1/order-total/u[0-39]" >/dev/null
done

echo "Reading at 500 connections for $((3 * PHASE)) s"
for url in $urls; do
	wrk --threads 1 --connections 250 --duration $((3 * PHASE + 20)) --timeout 20 --latency \
		--script traffic.lua "$url" $((3 * PHASE)) >"$dir/wrk${url##*:}.log" &
	load="$load $!"
done
sleep "$PHASE"
echo "Killing Redis"
kill -KILL "$redis"
wait "$redis" 2>/dev/null || true
redis=''
sleep "$PHASE"
echo "Starting Redis again, empty"
start_redis
sleep "$PHASE"
# wrk has 20 s to spare for the reads that are still open, and is stopped once there are none.
# shellcheck disable=SC2086 # the list is meant to be split
set -- $load
for url in $urls; do
	await "$1" "$dir/wrk${url##*:}.log" 'Every read was answered'
	kill -INT "$1"
	wait "$1"
	shift
done
load=''

for url in $urls; do
	echo
	cat "$dir/wrk${url##*:}.log"
	echo "Its dashboard:"
	curl -fsS --noproxy '*' "$url/dashboard/?format=json" | jq -c '
		(.store | {linked, outages, relinks}),
		(.origins[] | {origin: .name, limit, peak_running, loads, failures, shed_queue_full, shed_waited, shed_breaker_open}),
		(.pools[] | {pool: .name, open, peak_open}),
		(.caches[] | {cache: .name, reads, failed_scans: .filter.failed_scans}),
		.events[]'
done

echo
grep -h level= "$dir"/gateway?.log || true

# A connection over the account's limit counts here, like any other failed attempt.
refused=$(sql -Ne "SHOW GLOBAL STATUS LIKE 'Aborted_connects'" | cut -f2)
# total KIND FIELD adds up one of traffic.lua's figures over the gateways.
total() { awk -v kind="$1" -v field="$2" '$1 == kind { n += $field } END { print n + 0 }' "$dir"/wrk*.log; }
served=$(total Existing 3) unserved=$(total Existing 7)
echo
echo "Existing keys: $served got 200, and $unserved did not"
echo "Absent keys: $(total Absent 3) got 404, and $(total Absent 7) did not"
echo "Connections that MariaDB refused: $refused"
sleep "$HOLD" &
load=$!
wait "$load" # unlike sleep, it gives way to a signal
load=''
[ "$refused" -eq 0 ] && [ "$served" -gt 0 ] && [ "$unserved" -eq 0 ]
