#!/bin/sh
# Functions that deal with the packages that users installed with pip, for update.sh and check.sh.

# Prints the metadata file or folder of each distribution in a site-packages folder.
metadata_in() {
    [ -d "$1" ] || return 0
    find "$1/" -maxdepth 1 -regextype posix-extended -regex '.*\.(dist-info|egg(-info|-link)?)' \
        -printf '%f\n'
}

normalised_names() {
    sed -E 's/\.[a-z-]+$//; s/-[0-9].*//' | tr 'A-Z_.' 'a-z--' | sort -u
}

distributions() {
    metadata_in "$1" | normalised_names
}

# Prints the files that pip recorded for a distribution, relative to its site-packages folder.
recorded_files() {
    if [ -f "$1/$2/RECORD" ]; then
        sed -E 's/,[^,]*,[^,]*$//; s/^"(.*)"$/\1/' "$1/$2/RECORD"
    elif [ -f "$1/$2/installed-files.txt" ]; then
        (cd "$1/$2" && xargs -rd '\n' realpath -ms --relative-to=.. -- <installed-files.txt)
    fi
}

# Succeeds if the stack has this distribution, or one of its modules under another name, as
# tensorflow-cpu has tensorflow's. Many packages ship a stray `tests` module, so that is ignored.
hides_the_stack() {
    printf '%s\n' "$provided" | grep -qxF -e "$(printf '%s\n' "$2" | normalised_names)" ||
        recorded_files "$1" "$2" | grep -E '^[^/]+(/__init__)?\.py$' |
        grep -vE '^(backports|tests?|docs?|examples?|scripts|benchmarks?|setup|__init__)[/.]' |
        (cd "$stack_site" && xargs -rd '\n' stat -c %n -- 2>/dev/null) | grep -q .
}

# Moves a distribution from the site-packages folder $1 to $aside. The current folder is ~/.local.
# Its metadata goes last, so that the next run still finds it if this one is interrupted.
set_aside_distribution() {
    case $2 in
    *.egg-link) on_path=$(sed -n 1p "$1/$2") ;;
    *) on_path=./$2 ;;
    esac
    if grep -qsxF -e "$on_path" "$1/easy-install.pth"; then
        cp -an --parents -t "$aside" "$1/easy-install.pth" || :
        others=$(grep -vxF -e "$on_path" "$1/easy-install.pth") || :
        printf '%s\n' "$others" >"$1/easy-install.pth"
    fi
    recorded_files "$1" "$2" |
        (cd "$1" && xargs -rd '\n' realpath -ms --relative-to=../../.. --) |
        while IFS= read -r file; do
            case $file in ../* | "$1/$2"/*) continue ;; esac
            [ ! -f "$file" ] || printf '%s\n' "$file"
        done | sort -u >"$aside/.moving"
    xargs -rd '\n' cp -alf --parents -t "$aside" -- <"$aside/.moving"
    xargs -rd '\n' rm -- <"$aside/.moving"
    xargs -rd '\n' dirname -- <"$aside/.moving" | sort -ru | grep -vx bin |
        xargs -rd '\n' rmdir -p -- 2>/dev/null || :
    rm "$aside/.moving"
    mkdir -p "$aside/$1"
    mv "$1/$2" "$aside/$1/"
}

# Sets aside the distributions that hide the stack's, in the given relative site-packages folders.
set_aside_conflicts() {
    aside=$(mktemp -u "$PWD/stack-set-aside-$(date +%F)-XXX")
    for site; do
        metadata_in "$site" | while IFS= read -r metadata; do
            hides_the_stack "$site" "$metadata" || continue
            mkdir -p "$aside"
            set_aside_distribution "$site" "$metadata"
        done
    done
    [ -d "$aside" ] || return 0
    chown -hR --reference=. "$aside"
    names=$(for site; do distributions "$aside/$site"; done | sort -u | xargs -d '\n')
    echo "The stack's packages replace your pip installs of: $names. Those are now in $aside."
}

# Sets aside each user's pip installs that hide the stack's packages, and reports on the rest.
# $1 is the stack's Python version, and $2 the one before the update.
reconcile_pip_installs() {
    current=lib/python$1/site-packages
    earlier=lib/python$2/site-packages
    stack_site=/opt/stack/$current
    [ -d "$stack_site" ] || return 0
    provided=$(distributions "$stack_site")
    for base in /home/*/.local /root/.local; do
        [ -d "$base" ] || continue
        cd "$base" || exit
        # Installs for the earlier Python count too, as their commands are first in PATH.
        set_aside_conflicts "$current" "$earlier"
        names=$(distributions "$current" | xargs -d '\n')
        [ -z "$names" ] || echo "Your pip installs stay: $names"
        names=$(distributions "$earlier" | xargs -d '\n')
        [ "$1" = "$2" ] || [ -z "$names" ] ||
            echo "python$1 does not see what pip put in $base/$earlier. To get it back: pip install $names"
    done
}
