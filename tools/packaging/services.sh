# shellcheck shell=sh
# What the .deb's and the RPM's scripts do. They start no service that was not running.

after_install() {
    [ -d /run/systemd/system ] || return 0
    systemctl daemon-reload || true
    systemctl start pgstore-prepare || true
    systemctl try-restart pgstored pgworker || true
}

# The users, the key and the daemon's state stay.
before_removal() {
    [ -d /run/systemd/system ] || return 0
    systemctl disable --now pgstored pgworker pgstore-nightly.timer || true
}
