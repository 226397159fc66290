# Each bash of a sweep's run reads this first. If its script has changed since the sweep was sent, the copy runs instead.
[[ ! -f ${SWEEP_BASH_ENV-} ]] || source "$SWEEP_BASH_ENV"
if [[ -s $SWEEP_CODE/sets-path ]]; then  # The command may take Python's hook off the path, so it is put back.
    for _name in python python3 torchrun accelerate deepspeed srun mpirun; do
        eval "$_name() { PYTHONPATH=\$SWEEP_CODE/python\${PYTHONPATH:+:\$PYTHONPATH} command $_name \"\$@\"; }"
    done
fi
if [[ $0 == *.sh || $0 == *.bash ]]; then
    _copy=$SWEEP_CODE/files$(realpath -- "$0" 2>/dev/null)
    if [[ -f $_copy ]] && ! [[ -f $0 && $(<"$0") == "$(<"$_copy")" ]]; then
        echo "gpu-portal: $0 has changed since the sweep was submitted. This run uses it as it was then." >&2
        [[ ! $(head -n 1 "$_copy") =~ bash\ +(-[eux]+)$ ]] || set "${BASH_REMATCH[1]}"
        # A script finds its own folder by BASH_SOURCE, which here would be this file's.
        eval "$(sed -E 's/(\$\{?)BASH_SOURCE(\[0\])?/\10/g' "$_copy")"
        exit
    fi
fi
