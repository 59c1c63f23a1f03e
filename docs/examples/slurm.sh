#!/bin/sh
# Usage: slurm.sh FOLDER [ARGUMENT...]
# Submits `lockstep run ARGUMENT...` as an array of shards, and a job that merges them into
# FOLDER/report. FOLDER must be new, and on a file system that the nodes share.
# SHARDS (4), GPUS (2 for each shard) and MINUTES (30) set the size. Choose a partition or an account
# with SBATCH_PARTITION and SBATCH_ACCOUNT.
# A shard has room for 8 tasks, so ARGUMENT may be --launcher 'srun --mpi=pmix -n {ranks}'.
# shellcheck disable=SC2016 # the variables in the job scripts are for the jobs to expand
set -eu

export LOCKSTEP="${LOCKSTEP:-lockstep}" FOLDER="${1:?usage: slurm.sh FOLDER [ARGUMENT...]}"
shift
mkdir "$FOLDER" # an old shard must not stand in for one that dies
logs=$(printf '%s\n' "$FOLDER" | sed 's/%/%%/g') # sbatch expands % in a log's name

cat >"$FOLDER/shard.sh" <<'SHARD'
#!/bin/sh
exec "$LOCKSTEP" run --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    --out "$FOLDER/shard-$SLURM_ARRAY_TASK_ID" "$@"
SHARD

set -- "$FOLDER/shard.sh" "$@"
[ "${GPUS:-2}" = 0 ] || set -- --gpus-per-node="${GPUS:-2}" "$@"
shards=$(sbatch --parsable --job-name=lockstep --array="1-${SHARDS:-4}" --time="${MINUTES:-30}" \
    --export=ALL --nodes=1 --ntasks=8 --output="$logs/shard-%a.log" "$@")

# afterany: a failed shard belongs in the report, and a lost one is reported as missing.
sbatch --job-name=lockstep-merge --dependency="afterany:${shards%%;*}" --time=5 \
    --export=ALL --output="$logs/merge.log" \
    --wrap='exec "$LOCKSTEP" merge "$FOLDER"/shard-*/report.json --out "$FOLDER/report"'
