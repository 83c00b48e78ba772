# shellcheck shell=bash
# Installing from Debian and conda-forge. Nothing here reads stdin, which may be meant for the REPL.

# Outside the checkout, so that clones share it and `cargo clean` spares it.
# shellcheck disable=SC2034 # used by the scripts that source this file
cache=${XDG_CACHE_HOME:-$HOME/.cache}/qstate

# apt_install PACKAGE...
# Where that cannot be done, names the packages and exits.
apt_install() {
    have apt-get || die "please install your system's equivalent of these Debian packages: $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if (($(id -u) == 0)); then
        say "installing with apt-get: $*"
    else
        have sudo || die "please run this as root: apt-get install $*"
        say "installing with sudo apt-get: $*"
        apt=(sudo "${apt[@]}")
    fi
    # One unreachable repository fails the update, though the packages may be in another.
    "${apt[@]}" update </dev/null >&2 || say "going on with the package lists at hand"
    "${apt[@]}" install -y --no-install-recommends "$@" </dev/null >&2 ||
        die "apt-get could not install: $*"
}

# conda_install SPEC PREFIX FILE
# Succeeds if PREFIX/FILE is there, or could be installed from conda-forge.
# A prefix gets its name only once it is whole, so an interrupted install is never taken as done.
conda_install() (
    spec=$1 prefix=$2 file=$3
    [[ -e $prefix/$file ]] && return
    have micromamba || return

    say "installing $spec from conda-forge into $prefix"
    mkdir -p "${prefix%/*}" && staging=$(mktemp -d "$prefix.partial.XXXXXX") || return
    trap 'rm -rf "$staging"' EXIT
    if ! micromamba create -y -q -p "$staging/prefix" --override-channels -c conda-forge "$spec" \
        </dev/null >&2 || [[ ! -e $staging/prefix/$file ]]; then
        say "micromamba could not install $spec"
        return 1
    fi
    # Another run may have finished first, and its files may be in use by now.
    [[ -e $prefix/$file ]] || { rm -rf "$prefix" && mv "$staging/prefix" "$prefix"; }
)
