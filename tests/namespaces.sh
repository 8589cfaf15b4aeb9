#!/usr/bin/env bash
# Three workers on hosts of their own. Mid-training the link between two is cut, and then one is killed.
# The factors must equal those of an undisturbed run. Needs root, and touches nothing outside its own namespaces.
set -euo pipefail
[ "${2:-}" = inside ] || exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" "$(realpath "$1")" inside
recoflow=$1
mount -t tmpfs tmpfs /run
mkdir /run/work && cd /run/work
export RECOFLOW_CLUSTER_SECRET=a-secret-for-this-test

wait_until() {
  for _ in $(seq 600); do "$@" && return; sleep 0.05; done
  echo "not within 30 seconds: $*" && tail ./*.log && exit 1
}

ip link add switch type bridge && ip addr add 10.77.0.9/24 dev switch && ip link set switch up
for n in 1 2 3; do
  ip netns add "host$n"
  ip link add "port$n" type veth peer name eth0 netns "host$n"
  ip link set "port$n" master switch up
  ip -n "host$n" addr add "10.77.0.$n/24" dev eth0 && ip -n "host$n" link set eth0 up
  ip netns exec "host$n" "$recoflow" worker --listen "10.77.0.$n:7070" --threads 1 2>"worker$n.log" &
  pids[n]=$!
  wait_until grep -qs listening "worker$n.log"
done

"$recoflow" generate --out shop >/dev/null
"$recoflow" rate shop --out ratings.parquet >/dev/null
train=("$recoflow" train ratings.parquet --rank 32 --iterations 300)
"${train[@]}" --out undisturbed >/dev/null
"${train[@]}" --out disturbed --workers 10.77.0.1:7070,10.77.0.2:7070,10.77.0.3:7070 --checkpoint-seconds 0 >driver.log 2>&1 &
driver=$!

# Packets between hosts 2 and 3 vanish, while both still reach the driver.
wait_until test -e disturbed.checkpoint/model.json
bridge link set dev port2 isolated on && bridge link set dev port3 isolated on
wait_until grep -q 'worker 10.77.0.[23]:7070 is lost' driver.log
# Waits for a checkpoint from the two that remain.
wait_until test ! -e disturbed.checkpoint/users/part-002.parquet
kill -KILL "${pids[1]}"
wait_until grep -q 'worker 10.77.0.1:7070 is lost' driver.log

wait "$driver" || { cat driver.log && exit 1; }
grep -q 'resumed after iteration' driver.log
cmp undisturbed/users/part-000.parquet disturbed/users/part-000.parquet
cmp undisturbed/items/part-000.parquet disturbed/items/part-000.parquet
grep 'is lost' driver.log
echo "namespaces: 1 passed, 0 failed"
