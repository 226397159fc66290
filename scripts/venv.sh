# Sourced by the other scripts. Goes to the checkout's root and defines `install_into_venv`.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset PYTHONDONTWRITEBYTECODE  # Packages are compiled when first used, which shortens the install. That must be kept.

can_apt() { [[ $EUID == 0 ]] && command -v apt-get >/dev/null; }

apt_install() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    apt-get update -qq || true  # One unreachable third-party source must not stop us; the install says if it matters.
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

is_new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# Makes .venv/ and installs the named lock files, unless that was done for these very files.
install_into_venv() {
    if [[ ! -x .venv/bin/python || ! -e .venv/bin/pip ]]; then
        local python=python3
        # Tests run on the Python that a campus installs on. One compiled without optimisations is a third slower.
        if [[ $* == *dev* ]] && can_apt && is_new_enough /usr/bin/python3; then python=/usr/bin/python3; fi
        is_new_enough "$python" ||
            { echo "GPU Portal needs Python 3.11 or later, and python3 is $(python3 -V)." >&2; exit 1; }
        if ! "$python" -c 'import ensurepip' 2>/dev/null; then
            can_apt || { echo "This Python cannot make a venv. Run: sudo apt install python3-venv" >&2; exit 1; }
            apt_install python3-venv
        fi
        "$python" -m venv --clear .venv
    fi
    local name wanted pip=(.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps)
    for name; do
        wanted="$PWD $(cat "requirements/$name.txt" pyproject.toml | cksum)"
        [[ $(cat ".venv/$name.installed" 2>/dev/null) == "$wanted" ]] && continue
        echo "Installing requirements/$name.txt into .venv/" >&2
        "${pip[@]}" --require-hashes -r "requirements/$name.txt"
        [[ $name != run ]] || "${pip[@]}" --no-build-isolation --editable .
        echo "$wanted" >".venv/$name.installed"
    done
}
