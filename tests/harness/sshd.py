"""Real sshd, with throwaway keys and none of the machine's own configuration."""

import os
import shutil
import subprocess
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def start_sshd(cluster, hosts, aliases=None, ipv6=False, force_command="none"):
    """Starts one on each of `hosts`, and returns the ssh command that reaches them by name.
    `aliases` maps further names, or patterns, to addresses."""
    folder = cluster.folder / "ssh"
    folder.mkdir()
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    passed = " ".join(f"{name}={cluster.env[name]}" for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"))
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host_key\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\n"
        f"SetEnv HOME={cluster.env['HOME']} {passed}\n"
        "PidFile none\nStrictModes no\nUsePAM no\nUseDNS no\nPasswordAuthentication no\n"
        f"MaxStartups 200\nPermitUserRC no\nForceCommand {force_command}\n"
    )
    addresses = {host.name: host.address6 if ipv6 else host.address for host in hosts}
    entries = (addresses | (aliases or {})).items()
    (folder / "config").write_text(
        "".join(f"Host {name}\n  HostName {address}\n" for name, address in entries)
        + f"Host *\n  IdentityFile {folder}/user_key\n  IdentityAgent none\n  LogLevel ERROR\n"
        "  KexAlgorithms curve25519-sha256\n"
        "  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    for host in hosts:
        sshd = cluster.spawn(SSHD, "-De", "-f", folder / "sshd_config", host=host)
        sshd.expect("Server listening on ::")
    return f"ssh -F {folder}/config"
