# shellcheck shell=bash
# Messages. They go to stderr, which leaves stdout to the programs that the scripts run.

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 2
}

have() {
    command -v "$1" >/dev/null
}
