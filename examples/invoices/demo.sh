#!/bin/sh
# Records a billing job that fails, looks at the failure, and forks the run to a pass. `make demo` runs it.
set -e

# usage: step COMMENT EXPECTED_EXIT_CODE COMMAND...
step() {
    printf '\n# %s\n' "$1"
    expected=$2
    shift 2
    printf '$'
    for word in "$@"; do
        case $word in *[!A-Za-z0-9_./:@=-]*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    echo
    code=0
    "$@" || code=$?
    [ "$code" = "$expected" ] || { echo "The demo expected exit code $expected here, not $code." >&2; exit 1; }
}

step "Record the job. It fails, far from its bug." 1 \
    replaytrace record python examples/invoices/invoices.py
step "The source and the variables at the failure." 0 \
    replaytrace show --at failure
step "Where the total came from. The last order's rate is 0, because line 30 changed the shared table." 0 \
    replaytrace why last billed
step "What if the exempt order had been given a copy of the table?" 0 \
    replaytrace fork --at invoices.py:30 --set 'rates=dict(rates)'
printf '\n# To walk through the run yourself: %s tui\n' "$(command -v replaytrace)"
