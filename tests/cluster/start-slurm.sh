#!/usr/bin/env bash
# Starts a one-node Slurm with its state in FOLDER, from Debian's slurm-wlm and munge. It needs root, so use a
# throwaway machine. Then: export SLURM_CONF=FOLDER/slurm.conf
set -euo pipefail
mkdir -p "${1:?usage: start-slurm.sh FOLDER}"/{state,spool}
folder=$(realpath "$1")
host=$(hostname -s)
export SLURM_CONF=$folder/slurm.conf

[ -f "$folder/munge.key" ] || mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.sock" --pid-file="$folder/munged.pid" \
    --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"

cat > "$SLURM_CONF" <<CONF
ClusterName=slidebench
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.sock
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=2
# Small, so that a sweep has more runs than an array may have jobs.
MaxArraySize=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES MaxTime=60 State=UP
CONF
slurmctld
slurmd
for _ in $(seq 60); do
    [ "$(sinfo -h -o %T 2>/dev/null)" = idle ] && exit
    sleep 1
done
tail "$folder"/slurm*.log
exit 1
