# shellcheck shell=sh disable=SC2154
# What runs on each of --hosts. remote.c puts the pgstore_* settings before this text, and passes
# both in PGSTORE_LAUNCH_SCRIPT, so that each stage can hand over to the next in a new shell:
#
#   login    stays to the end, to turn death by a signal into a status, which ssh would not
#   prepare  applies the site's settings, which may be what puts pgworker on PATH
#   choose   takes the host's pgworker if it is the same build, and else fetches a copy. Then it
#            stays too, to remove the copy
#   start    becomes the worker, or the job's command
#
# Descriptor 7 is ssh's input. It brings signals by name, the files that were asked for, and at last
# its end. Requests go to the relay (relay.c) as marked lines of standard error.
#
# Every variable has our prefix, since setting one that the user has exported would change the job's
# environment.

pgstore_become() {
    # shellcheck disable=SC2016
    exec /bin/sh -c 'eval "$PGSTORE_LAUNCH_SCRIPT"' pgctl "$@" 2>&9 9>&-
}

# The next stage runs in the foreground, since a shell has one in the background ignore SIGINT.
pgstore_stay() {
    trap : INT QUIT HUP TERM USR1 USR2
    exec 9>&2 2>/dev/null
}

# A signal to end goes to the session's whole group, as a terminal's does: a script would not pass
# it on, and ssh would wait for the script's children. A job outlives pgctl, and a worker does not.
pgstore_pass_signals() {
    trap '' INT QUIT HUP TERM USR1 USR2
    while read -r pgstore_name; do
        case $pgstore_name in
        INT | QUIT | HUP | TERM) kill -s "$pgstore_name" -- "-$pgstore_session" ;;
        USR1 | USR2) false ;;
        esac || kill -s "$pgstore_name" $$
    done
    [ "$pgstore_purpose" = run ] && kill -0 "$pgstore_session" && kill $$
}

pgstore_listen() {
    pgstore_listener=$(
        (exec <&7 >/dev/null 2>&1 && pgstore_pass_signals) &
        echo $!
    )
}

pgstore_say() {
    printf '\001pgstore %s\n' "$*" >&2
}

pgstore_ask() {
    pgstore_say "$@"
    # shellcheck disable=SC2016
    pgstore_answer=$(timeout "$pgstore_patience" /bin/sh -c 'read -r line && echo "$line"' <&7)
}

pgstore_cut_off() {
    echo 'the copy of pgworker was cut off' >&2
    exit "$pgstore_not_copied"
}

pgstore_fail() {
    pgstore_status=$1 pgstore_why=$2
    return 1
}

# A pgworker of the first release refuses --job before it comes to --version.
pgstore_starts() {
    pgstore_said=$("$1" --job=x --version 2>&1 </dev/null)
}

# Sets pgstore_worker to the first that is this build, or else to the first that starts. The
# loader may have warned before the version.
pgstore_find_same_build() {
    for pgstore_candidate in "$pgstore_usual_path" pgworker; do
        pgstore_starts "$pgstore_candidate" || continue
        case $pgstore_said in *"$pgstore_version")
            pgstore_worker=$pgstore_candidate
            return 0
            ;;
        esac
        pgstore_worker=${pgstore_worker:-$pgstore_candidate}
    done
    return 1
}

# On NFS, a file cannot go until the last rank has let go of it.
pgstore_remove_copy() {
    [ -n "$pgstore_copy" ] || return 0
    (
        trap '' INT QUIT HUP TERM
        for _ in 1 2 3 4 5; do
            rm -rf "$pgstore_copy" && break
            sleep 1
        done
    ) 2>/dev/null
    pgstore_copy=''
}

# Takes the file's number and its name in the copy. What cannot be written must still be read.
pgstore_fetch() {
    pgstore_file=$pgstore_copy/$2
    pgstore_said=$(mkdir -p "${pgstore_file%/*}" 2>&1) || return
    pgstore_ask send "$1" || pgstore_cut_off
    case $pgstore_answer in
    unreadable) pgstore_said="pgctl cannot read its $2" && return 1 ;;
    '' | *[!0-9]*) pgstore_cut_off ;;
    esac
    pgstore_said=$(timeout 1800 head -c "$pgstore_answer" <&7 |
        { { cat >"$pgstore_file"; } 2>&1 || ! cat >/dev/null; }) || return
    [ "$(wc -c <"$pgstore_file")" -eq "$pgstore_answer" ] || pgstore_cut_off
    pgstore_said=$(chmod 700 "$pgstore_file" 2>&1)
}

pgstore_link() {
    pgstore_said=$(ln -s -- "$1" "$pgstore_copy/$2" 2>&1)
}

pgstore_fetch_into() {
    pgstore_said=$(mktemp -d "$1/pgstore-worker-XXXXXXXXXXXX" 2>&1) || return
    pgstore_copy=$pgstore_said pgstore_file=$pgstore_said/trial
    pgstore_said=$({ cp /dev/null "$pgstore_file" && chmod 700 "$pgstore_file"; } 2>&1) || return
    pgstore_said=noexec
    [ -x "$pgstore_file" ] && pgstore_fetch_files
}

pgstore_fetch_somewhere() {
    pgstore_tried=''
    for pgstore_place in "${TMPDIR%/}" /tmp /var/tmp /dev/shm "$HOME"; do
        case $pgstore_place in /*) ;; *) continue ;; esac
        case $pgstore_tried in *" $pgstore_place ("*) continue ;; esac
        pgstore_fetch_into "$pgstore_place" && return
        pgstore_remove_copy
        pgstore_tried="$pgstore_tried, $pgstore_place (${pgstore_said##*: })"
    done
    pgstore_fail "$pgstore_not_copied" "no folder there takes a copy of pgworker:${pgstore_tried#,}"
}

pgstore_check_copy() {
    pgstore_starts "$pgstore_copy/bin/pgworker" && return
    pgstore_said=$(printf '%s\n' "${pgstore_said#*/bin/pgworker: }" | head -n 1)
    pgstore_remove_copy
    pgstore_fail "$pgstore_incompatible" "the copy of pgworker does not start there, as the \
tarball's does with glibc 2.28 or later: ${pgstore_said%% (required by*}"
}

pgstore_can_copy() {
    [ -n "$pgstore_has_files" ] ||
        pgstore_fail 127 'pgworker is missing there, and pgctl has none to copy' || return
    for pgstore_tool in uname timeout mktemp mkdir cp chmod head cat wc ln rm; do
        command -v "$pgstore_tool" >/dev/null ||
            pgstore_fail "$pgstore_not_copied" "copying pgworker there needs $pgstore_tool" || return
    done
    [ "$(uname -m)" = "$pgstore_machine" ] || pgstore_fail "$pgstore_other_architecture" \
        "pgworker cannot be copied from this $pgstore_machine machine to a host that is $(uname -m)"
}

# From the first request to the last, the relay sends no signal: it hangs up instead.
pgstore_make_copy() {
    pgstore_can_copy || return
    kill -s KILL "$pgstore_listener" 2>/dev/null
    pgstore_listener=''
    trap pgstore_remove_copy EXIT
    trap 'exit "$pgstore_not_copied"' INT QUIT HUP TERM PIPE
    pgstore_patience=30
    pgstore_ask begin || {
        [ $? = 124 ] || pgstore_cut_off
        pgstore_fail "$pgstore_not_copied" \
            'pgworker cannot be copied, since standard error does not reach pgctl from there'
        return
    }
    pgstore_patience=600
    pgstore_fetch_somewhere && pgstore_check_copy
    pgstore_ask end
    [ "$pgstore_answer" = go ] || pgstore_cut_off
    [ -n "$pgstore_copy" ]
}

# The stages after the first take the session's process group, the listener, and the job's command.

pgstore_login() {
    exec 7<&0
    [ "$pgstore_purpose" = run ] || cd "$pgstore_working_folder" 2>/dev/null || :
    pgstore_stay
    printf %s "$pgstore_input" | pgstore_become prepare $$ '' "$@"
}

pgstore_prepare() {
    [ "$pgstore_purpose" = run ] || exec </dev/null
    pgstore_listen
    pgstore_settings=$PGSTORE_LAUNCH_SETTINGS
    unset PGSTORE_LAUNCH_SETTINGS
    if [ -z "$pgstore_settings" ]; then
        pgstore_choose "$@"
    else
        # shellcheck disable=SC2016
        set -- /bin/sh -c 'eval "$PGSTORE_LAUNCH_SCRIPT"' pgctl \
            choose "$pgstore_session" "$pgstore_listener" "$@"
        eval "$(printf %b "$pgstore_settings")"
    fi
}

pgstore_restore_path() {
    PATH=$pgstore_path
}

pgstore_choose() {
    pgstore_worker='' pgstore_copy='' pgstore_why=''
    if [ "$pgstore_purpose" = unwatched ] || pgstore_find_same_build; then
        pgstore_say ready
        pgstore_start "$pgstore_worker" "$@"
    fi
    # The settings may have left the system's folders out.
    pgstore_path=$PATH
    PATH=$PATH:/usr/bin:/bin
    pgstore_make_copy
    if [ -n "$pgstore_copy" ]; then
        pgstore_say ready "$pgstore_news_copied$pgstore_copy"
        pgstore_stay
        (
            pgstore_restore_path
            pgstore_become start "$pgstore_session" '' "$pgstore_copy/bin/pgworker" "$@"
        )
        exit
    fi
    pgstore_restore_path
    if [ -n "$pgstore_worker" ]; then
        pgstore_say ready "$pgstore_news_other_build$pgstore_why"
    elif [ "$pgstore_purpose" = run ]; then
        pgstore_say ready
        printf '%s\n' "$pgstore_why" >&2
        exit "$pgstore_status"
    else
        pgstore_say ready
        printf 'pgctl: warning: the job runs unwatched on %s: %s\n' \
            "$pgstore_host" "$pgstore_why" >&2
    fi
    pgstore_start "$pgstore_worker" "$@"
}

# Takes the worker, which may be empty, before the command.
pgstore_start() {
    pgstore_worker=$1
    shift
    [ -n "$pgstore_listener" ] || pgstore_listen
    exec 7<&-
    unset PGSTORE_LAUNCH_SCRIPT PGSTORE_LAUNCH_HOST
    eval "$pgstore_exports"
    [ -z "$pgstore_worker" ] || eval "exec \"\$pgstore_worker\" $pgstore_arguments"
    unset PGSTORE_LAUNCH_KEY
    exec "$@"
}

pgstore_host=$PGSTORE_LAUNCH_HOST pgstore_stage=$1 pgstore_session=$2 pgstore_listener=$3
shift 3
"pgstore_$pgstore_stage" "$@"
