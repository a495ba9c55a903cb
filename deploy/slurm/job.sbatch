#!/bin/bash
# sbatch deploy/slurm/job.sbatch job.yaml
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=16 --mem=64G --time=04:00:00
#SBATCH --signal=B:TERM@60

# SQLite needs working locks, which not every shared file system has.
export FLRAY_HOME=${FLRAY_HOME:-$HOME/.flray}
exec flray run "$@"
