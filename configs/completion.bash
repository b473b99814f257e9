# shellcheck shell=bash
# Completion for pgctl, pgstored and pgworker. It asks the programs, so it cannot fall behind them.

# The first word of each indented or tabulated line of what a command prints.
_pgstore_names() {
    "$@" 2>/dev/null | sed -n 's/^ *\([a-z][a-z_-]*\)  .*/\1/p'
}

_pgstore() {
    local command=("$1") word=$2 previous=$3 help argument words='' at
    # What follows -- is the job's own command line.
    for ((at = 1; at < COMP_CWORD; at++)); do
        [[ ${COMP_WORDS[at]} == -- ]] || continue
        COMPREPLY=()
        ((at + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$word" | sort -u)
        return
    done
    if [[ ${1##*/} == pgctl ]]; then
        if ((COMP_CWORD == 1)); then
            mapfile -t COMPREPLY < <(compgen -W "$(_pgstore_names "$1" --help)" -- "$word")
            return
        fi
        command+=("${COMP_WORDS[1]}")
    fi
    help=$("${command[@]}" --help 2>/dev/null)
    [[ $previous != --* || $previous == *[!a-z_-]* ]] ||
        argument=$(sed -n "s/^  \(-., \)\?$previous \([^ ]\+\).*/\2/p" <<<"$help")

    if [[ -n $argument ]]; then
        [[ $argument != *'|'* ]] || words=${argument//|/ }
        [[ $previous != --env ]] || words=$(compgen -e)
    elif [[ $word == -* ]]; then
        words="--help $(sed -n 's/^  \(-., \)\?\(--[a-z_-]*\).*/\2/p' <<<"$help")"
    else
        case ${command[1]-} in
        run | gate | hook) words="$(_pgstore_names "$1" plans) $(_pgstore_names "$1" probes)" ;;
        plans | probes) words=$(_pgstore_names "${command[@]}") ;;
        bench) words='all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather
            scatter' ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word" | sort -u)
}

complete -o default -F _pgstore pgctl pgstored pgworker
