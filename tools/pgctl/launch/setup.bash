# shellcheck shell=bash disable=SC2154
# Runs --setup in the shell that then becomes the worker, so that its exports and limits count.
# settings.c puts pgstore_setup, pgstore_folder, pgstore_limit and pgstore_failed before this text,
# and --env and the exec after it.
#
# The command's output goes through a pipe to a watchdog, which passes it on. The watchdog reports a
# failure or a hang in one line that names the host, since a launcher mixes the lines of all hosts.

# The pipe is inherited, so it marks whatever the command has started, orphans too. $1 is spared.
pgstore_kill_writers() {
    local file pid
    for file in /proc/[0-9]*/fd/*; do
        [[ $file -ef /proc/self/fd/0 ]] || continue
        pid=${file#/proc/} && pid=${pid%%/*}
        [[ $pid == "$BASHPID" || $pid == "$1" ]] || kill -KILL "$pid"
    done 2>/dev/null
}

pgstore_watchdog() {
    local part status line='' last='' error='' why='ended the shell' spared=''
    local deadline=$((SECONDS + pgstore_limit))
    trap '' HUP INT QUIT TERM PIPE
    while :; do
        if ((SECONDS > deadline)); then
            why="did not end within $pgstore_limit s"
            break
        fi
        IFS= read -r -t 1 -n 4096 part
        status=$? line+=$part
        if ((status > 128)); then
            kill -0 $$ 2>/dev/null && continue
            break
        elif ((status > 0)); then
            break
        fi
        [[ $line != 'pgstore_ended 0' ]] || return
        if [[ $line == 'pgstore_ended '* ]]; then
            why="exited with status ${line#* }" spared=$$ line=''
            break
        fi
        [[ -z $line ]] || printf '%s\n' "$line"
        [[ $line != *[![:space:]]* ]] || last=$line
        [[ $error != *: ]] || error+=" $line" # Lmod wraps its messages
        [[ -n $error || $line != *[Ee][Rr][Rr][Oo][Rr]* ]] || error=$line
        line=''
    done
    last=${error:-${line:-$last}}
    printf '%s%s: --setup %s%s\n' "$pgstore_failed" "$pgstore_host" "$why" "${last:+: $last}"
    pgstore_kill_writers "$spared"
}

# After a failure the watchdog ends the sleep, once it has reported.
pgstore_end() {
    trap - EXIT
    printf '\npgstore_ended %s\n' "$1" >&"$pgstore_pipe"
    [[ $1 != 0 ]] || return 0
    { PATH=/usr/bin:/bin sleep 5; } 2>/dev/null
    exit 1
}

# Only a login shell has `module`, and ssh starts none.
type module >/dev/null 2>&1 || module() {
    local file
    for file in "${MODULESHOME:-/missing}/init/bash" /etc/profile.d/{modules,z00_lmod,lmod}.sh; do
        [[ -r $file ]] || continue
        unset -f module
        # shellcheck source=/dev/null
        . "$file"
        module "$@"
        return
    done
    echo 'module: neither Environment Modules nor Lmod was found; source its init file first' >&2
    return 127
}

# A sourced file would take our arguments for its own, and `wait` would wait for a child of ours.
pgstore_command=("$@")
set --
exec {pgstore_pipe}> >(pgstore_watchdog <&0 >&2 &)
trap '{ pgstore_status=$?; set +eux; } 2>/dev/null
pgstore_end "${pgstore_status/#0/0 instead of returning}"' EXIT
cd "$pgstore_folder" 2>/dev/null || :
# Descriptor 7 is remote.sh's. bash puts it back, whatever the command does with that number.
eval "$pgstore_setup" </dev/null 1>&"$pgstore_pipe" 2>&1 7<&-
{
    pgstore_status=$?
    set +aeuvx
} 2>/dev/null
pgstore_end "$pgstore_status"
exec {pgstore_pipe}>&-
set -- "${pgstore_command[@]}"
