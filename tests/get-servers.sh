#!/bin/sh
# Usage: get-servers.sh PROGRAM[:PACKAGE]...
# Unpacks Debian's package of each missing server into .tools/, with the packages that it needs and
# this machine lacks. It needs no root, and installs nothing. tests/servers.py finds the programs.

found() {
    folders=$(printf ':%s' /usr/sbin .tools/usr/sbin .tools/usr/bin \
        /usr/lib/postgresql/*/bin .tools/usr/lib/postgresql/*/bin)
    PATH="$PATH$folders" command -v "$1" >/dev/null
}

download() {
    package=$1
    shift
    needed=$(apt-get "$@" --simulate --no-install-recommends install "$package" |
        awk '$1 == "Inst" { print $2 }')
    [ -n "$needed" ] && apt-get -qq "$@" download $needed
}

unpack() (
    command -v apt-get >/dev/null && mkdir -p .tools/apt/lists/partial && cd .tools/apt || exit
    rm -f ./*.deb
    package=$1
    set -- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)"
    # A fresh machine has no package lists, and an old one's may be stale.
    download "$package" 2>/dev/null ||
        { apt-get -qq "$@" update 2>/dev/null; download "$package" "$@"; } || exit
    for file in ./*.deb; do dpkg -x "$file" ..; done
)

status=0
for each in "$@"; do
    program=${each%:*}
    found "$program" || unpack "${each#*:}"
    found "$program" && continue
    echo "$program is missing. Put it on PATH: Homebrew and conda-forge have ${each#*:}." >&2
    if [ -n "$CI" ]; then status=1; else echo "The tests that need it will be skipped." >&2; fi
done
exit $status
