#!/bin/sh
# Usage: slurm-vote.sh FOLDER [ARGUMENT...]
# Submits a job for every node, which tests each op and then burns each card, and a job that votes.
# The outcome is in FOLDER/vote.log and FOLDER/vote/index.html. FOLDER must be new, and on a file
# system that the nodes share. The ARGUMENTs go to `lockstep run` (--backend cuda --each-device).
# NODES is a list such as gpu[01-64]; by default it is every node of SBATCH_PARTITION, or of the
# cluster. MINUTES (10) is the burn's length. A node that is down or busy for WAIT (720) minutes
# is left out, and the vote names it as missing.
# shellcheck disable=SC2016 # the variables in the job scripts are for the jobs to expand
set -eu

export LOCKSTEP="${LOCKSTEP:-lockstep}" FOLDER="${1:?usage: slurm-vote.sh FOLDER [ARGUMENT...]}"
export MINUTES="${MINUTES:-10}"
shift
[ $# -gt 0 ] || set -- --backend cuda --each-device
NODES=${NODES:-$(sinfo --noheader --format=%N ${SBATCH_PARTITION:+--partition="$SBATCH_PARTITION"})}
nodes=$(scontrol show hostnames "$NODES")
mkdir "$FOLDER" # an old report must not stand in for a node that dies
logs=$(printf '%s\n' "$FOLDER" | sed 's/%/%%/g') # sbatch expands % in a log's name
name=lockstep-$(date +%s)-$$
limit=$((MINUTES + 30))

# The tests of single ops let the vote say which op differs.
cat >"$FOLDER/node.sh" <<'NODE'
#!/bin/sh
node=$SLURMD_NODENAME
"$LOCKSTEP" run --tags kernels --label "$node" --out "$FOLDER/nodes/$node/ops" "$@"
exec "$LOCKSTEP" run --tags burn --for "${MINUTES}m" --label "$node" \
    --out "$FOLDER/nodes/$node/burn" "$@"
NODE

# --exclusive gives a job all of its node's cards.
for node in $nodes; do
    mkdir -p "$FOLDER/nodes/$node/ops" "$FOLDER/nodes/$node/burn"
    sbatch --job-name="$name" --nodelist="$node" --nodes=1 --exclusive --mem=0 --no-requeue \
        --time="$limit" --deadline="now+$((limit + ${WAIT:-720}))minutes" --export=ALL \
        --output="$logs/nodes/$node/log" "$FOLDER/node.sh" "$@" || echo "$node is left out" >&2
done

# singleton: after every job of this name has ended, however it did.
sbatch --job-name="$name" --dependency=singleton --time=30 --cpus-per-task=2 --export=ALL \
    --output="$logs/vote.log" \
    --wrap='exec "$LOCKSTEP" vote --strict "$FOLDER/nodes" --out "$FOLDER/vote"'
