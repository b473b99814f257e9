# The files are built already, and must stay the same as the tarball's.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: pgstore
Version: @VERSION@
Release: @RELEASE@
Summary: Checks a GPU cluster and names what is at fault
License: None chosen; see NOTICE
Packager: @MAINTAINER@
# Or the bundled libraries would be offered to other packages.
AutoReqProv: no
Requires: glibc >= 2.28

%description
Tells whether GPUs and NCCL collectives are correct and fast, and if not,
which GPU, host, link or switch is at fault.

Its owner has not chosen a licence: see /usr/share/doc/pgstore/NOTICE.

%install
cp -a %{tree}/usr %{buildroot}

%post
@SERVICES@
after_install

%preun
@SERVICES@
[ "$1" != 0 ] || before_removal

%files
%defattr(-,root,root,-)
/usr/bin/*
/usr/lib/libnccl-profiler-pgstore.so
/usr/lib/pgstore
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/doc/pgstore
/usr/share/man/man1/*
/usr/share/pgstore
