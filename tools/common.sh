# shellcheck shell=bash
# What the scripts share. They source it, and get the checkout's absolute path in $root.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
passed=0
failed=0
failed_steps=()

# need_packages GROUP...: what cannot be installed may be there under another name, so go on.
need_packages() {
    "$root/tools/packages.sh" "$@" || echo "Trying with what is installed." >&2
}

# configure FOLDER [MESON OPTION...]: sets a build folder up, or again. Meson speaks only to fail.
configure() {
    local folder=$1 log again=()
    shift
    [[ -f $folder/build.ninja ]] && again=(--reconfigure)
    echo "Configuring $folder" >&2
    log=$(meson setup "${again[@]}" "$@" "$folder" "$root" 2>&1) && return
    printf '%s\n' "$log" >&2
    return 1
}

# configure_sanitized FOLDER [MESON OPTION...]: the same, for ASan and UBSan.
configure_sanitized() {
    configure "$1" -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
        -Dc_args=-fno-sanitize-recover=all "${@:2}"
}

# step NAME COMMAND...: runs a check and goes on whatever happens. It counts as one, unless it
# prints lines that start "N passed, N failed"; then the last of them counts.
step() {
    local name=$1 log status good bad start=$SECONDS
    shift
    printf '\n== %s\n' "$name"
    log=$(mktemp)
    "$@" 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    read -r good bad < <(sed -nE 's/^([0-9]+) passed, ([0-9]+) failed.*/\1 \2/p' "$log" | tail -n 1)
    rm -f "$log"
    passed=$((passed + ${good:-$((status == 0))}))
    if ((status != 0)); then
        failed=$((failed + (${bad:-0} > 0 ? bad : 1)))
        failed_steps+=("$name")
    fi
    printf '== %s: exit status %d after %d s\n' "$name" "$status" $((SECONDS - start))
}

# Prints the totals of the steps, and succeeds if they all did.
finish() {
    echo
    ((${#failed_steps[@]} == 0)) || printf 'Failed: %s\n' "${failed_steps[@]}"
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

# unit_tests FOLDER [MESON TEST OPTION...]: builds and runs the tests. Each of Check's counts as
# one, and so does each other test program that is not skipped.
unit_tests() {
    local folder=$1 status=0
    shift
    rm -f "$folder/meson-logs/testlog.txt"
    meson test -C "$folder" --print-errorlogs "$@" || status=$?
    awk -F '[ ,]+' '
        /^result: / { ok = / exit status 0$/; broken = !ok && !/ exit status 77$/
                      good += ok; bad += broken }
        /^[0-9]+%: Checks:/ { good += $3 - $5 - $7 - ok; bad += $5 + $7 - broken; ok = broken = 0 }
        END { print good + 0 " passed, " bad + 0 " failed" }' "$folder/meson-logs/testlog.txt"
    return "$status"
}
