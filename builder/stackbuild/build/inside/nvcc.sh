#!/bin/bash
# Runs nvcc, for the stack's GPUs if the caller names none. nvcc's own default is far older.
options=()
if [[ ! " $* " =~ \ --?(arch|gpu-architecture|gencode|generate-code|optf|options-file|ptx|cubin|E|M+|V|version)[\ =] ]]; then
    for gpu in ${CUDAARCHS//;/ }; do
        number=${gpu%-*}
        options+=(-gencode "arch=compute_$number,code=sm_$number")
        [[ $gpu == *-real ]] || options+=(-gencode "arch=compute_$number,code=compute_$number")
    done
fi
exec "$(dirname -- "$(readlink -f -- "$0")")/../libexec/nvcc" "${options[@]}" "$@"
