# A run of a sweep reads this before its command. It fails if the run could not have the sweep's own code.
while IFS= read -r _file; do
    if [[ -f $SWEEP_CODE/files$_file ]] && ! [[ -f $_file && $(<"$_file") == "$(<"$SWEEP_CODE/files$_file")" ]]; then
        echo "gpu-portal: This run was stopped, because $_file has changed since the sweep was submitted." >&2
        echo "gpu-portal: The other runs used $SWEEP_CODE/files$_file. Put that back, or submit the sweep anew." >&2
        return 1
    fi
done <"$SWEEP_CODE/guarded"
[[ ${BASH_ENV-} == */each_bash.sh ]] || export SWEEP_BASH_ENV=${BASH_ENV-}
export BASH_ENV=$SWEEP_CODE/each_bash.sh PYTHONPATH=$SWEEP_CODE/python${PYTHONPATH:+:$PYTHONPATH}
SWEEP_BASH_ENV= source "$BASH_ENV"
