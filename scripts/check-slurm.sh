#!/usr/bin/env bash
# Run `quick` through the Slurm profile on a one-node cluster on loopback, then stop the cluster.
# For a disposable Debian machine, as root, after:
#   apt-get install slurmctld slurmd slurm-client munge && make install
# Arguments go to Snakemake.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
conf=/etc/slurm/slurm.conf
if [ -e $conf ]; then
  echo "$conf exists, so this machine already has a Slurm configuration. Nothing was started." >&2
  exit 1
fi

work_directory=$(mktemp -d)
chmod 755 "$work_directory"
daemons=()
stop_cluster() {
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf $conf "$work_directory"
}
trap stop_cluster EXIT

node=$(hostname -s)
mkdir "$work_directory"/{state,spool,run}
cat >$conf <<END
ClusterName=loopback
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work_directory/munge.socket
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
MinJobAge=3600
$(slurmd -C | head -n 1) NodeAddr=127.0.0.1
PartitionName=main Nodes=$node Default=YES State=UP
END

mungekey --create --keyfile "$work_directory/munge.key"
munged --foreground --key-file "$work_directory/munge.key" --socket "$work_directory/munge.socket" \
  --pid-file "$work_directory/munged.pid" --seed-file "$work_directory/munge.seed" 2>"$work_directory/munged.log" &
daemons+=($!)
sleep 1
for daemon in slurmctld slurmd; do
  $daemon -D >"$work_directory/$daemon.log" 2>&1 &
  daemons+=($!)
done
if ! timeout 60 bash -c 'until sinfo --noheader 2>/dev/null | grep -q idle; do sleep 1; done'; then
  tail "$work_directory"/*.log >&2
  exit 1
fi

cd "$work_directory/run"
"$root/${VENV:-.venv}/bin/snakemake" quick --snakefile "$root/Snakefile" \
  --profile "$root/workflow/profiles/slurm" --slurm-no-account --slurm-status-command squeue \
  --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 "$@"
"$root/${VENV:-.venv}/bin/stride-bench" audit results/quick/table1.parquet | tail -n 1

# Slurm shows an exclusive job as one that may not be oversubscribed.
jobs=$(squeue --states all --noheader --format '%h %k')
timed_jobs=$(grep -E 'rule_(stride|treeshap|package|peer)' <<<"$jobs")
if grep -v '^NO ' <<<"$timed_jobs"; then
  echo "These timed jobs were not exclusive." >&2
  exit 1
fi
echo "Slurm ran $(wc -l <<<"$jobs") jobs: $(grep -c '^NO ' <<<"$jobs") exclusive, $(wc -l <<<"$timed_jobs") timed."
