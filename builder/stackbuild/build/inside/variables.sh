# Prints the variables that activation changes: as commands for a shell or, given -0, as
# NAME=VALUE entries that end in NUL. Conda's activation scripts come first and the recipe's `env:`
# second. A variable that the caller has set is kept, though either may add to it.
#
# stackbuild puts three definitions above this text:
#   _built_in  the values in the image's configuration, which do not count as the caller's
#   _defaults  stackbuild's own values
#   _recipe    a function that applies the recipe's `env:`
#
# Our names start with an underscore, so that they hide none of the caller's variables.

declare -A _before _given _now
_prefix=${BASH_SOURCE[0]%/share/stackbuild/*}

# Runs conda's scripts, and prints assignments to _now. Call it in a subshell.
_conda() {
    exec 3>&1 >&2 </dev/null
    trap _report EXIT
    local _script _files=("$_prefix"/etc/conda/env_vars.d/*)
    if [[ -e ${_files[0]} ]]; then
        eval "$("$_prefix/bin/python" -I -S -X utf8 -c '
import json, shlex, sys
for path in sys.argv[1:]:
    for name, value in json.load(open(path, "rb")).items():
        sys.stdout.buffer.write(("export %s\n" % shlex.quote("%s=%s" % (name, value))).encode())
' "${_files[@]}")"
    fi
    for _script in "$_prefix"/etc/conda/activate.d/*.sh; do
        # shellcheck source=/dev/null
        if [[ -f $_script ]]; then . "$_script"; fi
        set +eu
    done
    _script=
}

_report() {
    if [[ $_script ]]; then echo "stackbuild: $_script ended conda's activation early"; fi
    local IFS=$'\n' _name
    for _name in $(compgen -e); do printf '_now[%s]=%q\n' "$_name" "${!_name}"; done >&3
}

_set() { [[ ${_given[$1]+set} ]] || _now[$1]=$_value; }

_extend() { _now[$1]=$_value; }

# An empty entry in a search path would mean the current folder.
_extend_search_path() {
    local rest=$_value: entry kept=:
    while [[ $rest ]]; do
        entry=${rest%%:*} rest=${rest#*:}
        [[ ! $entry || $kept == *:"$entry":* ]] || kept+=$entry:
    done
    kept=${kept#:}
    _now[$1]=${kept%:}
}

for _name in $(compgen -e); do
    _before[$_name]=${!_name}
    if [[ ${_built_in[$_name]+set} && ${_built_in[$_name]} == "${!_name}" ]]; then
        unset "$_name"
    else
        _given[$_name]=${!_name}
    fi
done
for _name in "${!_defaults[@]}"; do
    [[ ${_given[$_name]+set} ]] || export "$_name=${_defaults[$_name]}"
done
[[ :$PATH: == *:"$_prefix/bin":* ]] || PATH=$_prefix/bin${PATH:+:$PATH}
export CONDA_PREFIX=$_prefix STACKBUILD_ACTIVE=$_prefix
unset '_given[CONDA_PREFIX]' '_given[STACKBUILD_ACTIVE]'

eval "$(_conda)"
for _name in "${!_given[@]}"; do
    [[ :${_now[$_name]}: == *[:\ \;]"${_given[$_name]}"[:\ \;]* ]] || _now[$_name]=${_given[$_name]}
done
# Under `env -i`, $HOME means the account's home, and stays unset.
[[ ${_now[HOME]+set} ]] || _now[HOME]=~ _before[HOME]=~
_recipe

unset '_now[_]' '_now[OLDPWD]' '_now[PWD]' '_now[SHLVL]'
for _name in "${!_now[@]}"; do
    _value=${_now[$_name]}
    if [[ ${_before[$_name]+set} && ${_before[$_name]} == "$_value" ]]; then
        continue
    elif [[ ${1-} == -0 ]]; then
        printf '%s=%s\0' "$_name" "$_value"
    else
        printf "export %s='%s'\n" "$_name" "${_value//\'/\'\\\'\'}"
    fi
done
