# shellcheck shell=bash
# Installing programs. Nothing here reads stdin, which may be meant for the REPL.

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

# install_into PREFIX FILE WHAT COMMAND...
# Succeeds if PREFIX/FILE is there, or COMMAND makes it when it is given a directory to fill.
# A prefix gets its name only once it is whole, so an interrupted install is never taken as done.
install_into() (
    prefix=$1 file=$2 what=$3
    shift 3
    [[ -e $prefix/$file ]] && return

    say "installing $what into $prefix"
    mkdir -p "${prefix%/*}" && staging=$(mktemp -d "$prefix.partial.XXXXXX") || return
    trap 'rm -rf "$staging"' EXIT
    if ! "$@" "$staging/prefix" </dev/null >&2 || [[ ! -e $staging/prefix/$file ]]; then
        say "could not install $what"
        return 1
    fi
    # Another run may have finished first, and its files may be in use by now.
    [[ -e $prefix/$file ]] || { rm -rf "$prefix" && mv "$staging/prefix" "$prefix"; }
)

# conda_install SPEC PREFIX FILE
# Succeeds if PREFIX/FILE is there, or could be installed from conda-forge.
conda_install() {
    [[ -e $2/$3 ]] && return
    have micromamba && install_into "$2" "$3" "$1 from conda-forge" \
        micromamba create -y -q --override-channels -c conda-forge "$1" -p
}

# cargo_tool NAME VERSION
# Puts one of cargo's subcommands on the PATH: prebuilt if conda-forge can be had, and otherwise compiled.
cargo_tool() {
    local prefix=$cache/$1-$2
    conda_install "$1=$2" "$prefix" "bin/$1" ||
        install_into "$prefix" "bin/$1" "$1 $2 from crates.io" cargo install -q --locked "$1@$2" --root ||
        die "cannot install $1"
    PATH+=:$prefix/bin
}

# Debian and conda-forge have only etcd 3.4, which is far older than what clusters run.
etcd_version=3.7.5

# Succeeds if $cache/etcd-$etcd_version/bin/etcd is there, or could be built.
install_etcd() {
    install_into "$cache/etcd-$etcd_version" bin/etcd "etcd $etcd_version from its Go module" build_etcd
}

# build_etcd PREFIX
build_etcd() (
    module=go.etcd.io/etcd/server/v3 go=go
    if ! have go; then
        conda_install go-nocgo=1.26 "$cache/go-1.26" bin/go || exit
        go=$cache/go-1.26/bin/go
    fi
    # `go install` refuses a module that has `replace` lines, so it is built as a dependency.
    mkdir -p "$1/module" && cd "$1/module" && "$go" mod init etcd 2>/dev/null &&
        "$go" get "$module@v$etcd_version" 2> >(grep -Ev '^go: (added|downloading)' >&2) &&
        CGO_ENABLED=0 "$go" build -ldflags=-w -o "$1/bin/etcd" "$module"
)

# fetch_jars POM OPTION PREFIX
# Fills PREFIX/libs with what POM depends on, from Maven Central.
fetch_jars() {
    have mvn || apt_install maven
    mvn -q -B -f "$1" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
        "$2" -DoutputDirectory="$3/libs"
}

# pip_install PREFIX FILE SPEC...
# Makes sure that PREFIX/FILE is there, from PyPI. With PREFIX as PYTHONPATH, Python finds the packages.
pip_install() {
    local prefix=$1 file=$2
    shift 2
    install_into "$prefix" "$file" "$* from PyPI" \
        env PIP_ROOT_USER_ACTION=ignore python3 -m pip install -q --disable-pip-version-check "$@" --target ||
        die "this needs python3, version 3.10 or later, with pip"
}

redis_py=$cache/redis-py-8.2.1
duckdb_py=$cache/duckdb-2.0.1
writers_py=$cache/writers-2.16.2-1.15.0-27.0.0
beava=$cache/beava-0.0.6
maturin=$cache/maturin-1.16
python_testers=$cache/pytest-9.2.0-pandas-polars-2.2.0
kubernetes_validate=$cache/kubernetes-validate
python_linters=$cache/ruff-0.17.8-mypy-2.5.0

install_redis_py() {
    pip_install "$redis_py" redis/__init__.py redis==8.2.1
}

install_duckdb() {
    pip_install "$duckdb_py" duckdb/__init__.py duckdb==2.0.1 pytz
}

# Others' writers of Avro, Protobuf and Parquet.
install_writers() {
    pip_install "$writers_py" pyarrow/__init__.py 'confluent-kafka[avro,json,protobuf]==2.16.2' \
        fastavro==1.15.0 pyarrow==27.0.0 cramjam 'backports.zstd; python_version < "3.14"'
}

install_beava() {
    pip_install "$beava" bin/beava --no-deps beava==0.0.6
}

debezium_version=3.7.1.Final
debezium=$cache/debezium-$debezium_version

install_debezium() {
    have javac || apt_install default-jdk-headless
    install_into "$debezium" libs "Debezium from Maven Central" \
        fetch_jars "$(dirname "${BASH_SOURCE[0]}")/../../examples/shop/pom.xml" -Ddebezium.version="$debezium_version" ||
        die "cannot install Debezium, which needs Java 17 or later"
}

install_maturin() {
    pip_install "$maturin" bin/maturin 'maturin>=1.16,<1.17'
}

# What the Python package's tests and notebook use.
install_python_testers() {
    pip_install "$python_testers" pytest/__init__.py pytest==9.2.0 'pandas<3.2' polars==2.2.0 pyarrow==27.0.0 \
        'matplotlib<3.12' tomli-w==1.2.0
}

# With the packages whose types the Python source uses.
install_python_linters() {
    pip_install "$python_linters" bin/ruff ruff==0.17.8 mypy==2.5.0
    install_redis_py
    install_duckdb
    install_maturin
    install_python_testers
    pip_install "$kubernetes_validate" bin/kubernetes-validate kubernetes-validate==1.37.0
}

# The dashboard's type checker and linter. Building the server needs neither, nor Node.
typescript_version=7.1.2
biome_version=2.6.11
web_linters=$cache/typescript-$typescript_version-biome-$biome_version

install_web_linters() {
    install_into "$web_linters" node_modules/.bin/biome "TypeScript and Biome from npm" \
        npm install --silent --ignore-scripts --no-audit --no-fund --no-package-lock \
        "typescript@$typescript_version" "@biomejs/biome@$biome_version" --prefix
}

# The newest that runs on Java 17.
java_formatter_version=1.28.0
java_formatter=$cache/google-java-format-$java_formatter_version/google-java-format-$java_formatter_version-all-deps.jar

install_java_formatter() {
    have mvn || apt_install maven
    install_into "${java_formatter%/*}" "${java_formatter##*/}" "google-java-format from Maven Central" fetch_java_formatter
}

fetch_java_formatter() {
    mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy -DoutputDirectory="$1" \
        -Dartifact="com.google.googlejavaformat:google-java-format:$java_formatter_version:jar:all-deps"
}
