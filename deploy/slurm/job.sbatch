#!/usr/bin/env bash
# A whole job in one allocation. With simlab's environment active:
#   sbatch job.sbatch JOB.toml --out result.zarr
#   sbatch --gres=gpu:4 job.sbatch JOB.toml --out result.zarr --gpus
# As the driver of worker jobs, where the login node is not for long commands:
#   sbatch -c 2 --time=2-0 job.sbatch JOB.toml --out result.zarr --profile profile.toml
#
# The checkpoints are beside the result: keep that on shared storage, not on a node's scratch disk.
# A job that is requeued, or submitted again after its time limit, then resumes.
#SBATCH --job-name=simlab
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec simlab run "$@"
