#!/bin/sh
# Usage: slurm.sh FOLDER [ARGUMENT...]
# Submits `lockstep run ARGUMENT...` as an array of shards, and a job that merges them into
# FOLDER/report. FOLDER must be new, and on a file system that the nodes share.
# Choose a partition or an account with SBATCH_PARTITION and SBATCH_ACCOUNT.
# shellcheck disable=SC2016 # the variables in the job scripts are for the jobs to expand
set -eu

export LOCKSTEP="${LOCKSTEP:-lockstep}" FOLDER="${1:?usage: slurm.sh FOLDER [ARGUMENT...]}"
shift
mkdir "$FOLDER" # an old shard must not stand in for one that dies

cat >"$FOLDER/shard.sh" <<'END'
#!/bin/sh
exec "$LOCKSTEP" run --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    --out "$FOLDER/shard-$SLURM_ARRAY_TASK_ID" "$@"
END

shards=$(sbatch --parsable --job-name=lockstep --array="1-${SHARDS:-4}" --time=30 \
    --nodes=1 --gpus-per-node=2 --cpus-per-task=8 --output="$FOLDER/shard-%a.log" \
    "$FOLDER/shard.sh" "$@")

# afterany: a failed shard belongs in the report, and a lost one is reported as missing.
sbatch --job-name=lockstep-merge --dependency="afterany:${shards%%;*}" --time=5 \
    --output="$FOLDER/merge.log" \
    --wrap='exec "$LOCKSTEP" merge "$FOLDER"/shard-*/report.json --out "$FOLDER/report"'
