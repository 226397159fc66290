leg_say() { printf '\n[keep going] %s\n' "$*"; [[ /dev/fd/1 -ef /dev/fd/2 ]] || printf '\n[keep going] %s\n' "$*" >&2; }
leg_ask() { SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$leg_job" --format="$1"; }
leg_note() { echo "$leg_number $((leg_before + SECONDS)) $1 $leg_is_last" >"$leg_files.new" && mv "$leg_files"{.new,}; }

# This runs on each node. It sends USR1 to each program that has a handler for it, and TERM to all after $2 seconds.
# URG keeps the job's shells from starting their next command. It prints what it did, and where the programs may save.
leg_warn() {
    local keeper=$1 until=$((SECONDS + $2)) seen=() told=() ours catching to_tell to_end marked pid parent flags caught name
    while :; do
        ours=() catching=() to_tell=() to_end=()
        marked=$(grep -lszx "SLURM_JOB_ID=$SLURM_JOB_ID" /proc/[0-9]*/environ)
        while read -r pid parent flags caught name; do
            [[ $pid != "$BASHPID" && (${ours[parent]} || $marked == */$pid/*) && $name != ps ]] || continue
            ours[pid]=1
            if [[ ! ${seen[pid]} ]]; then
                seen[pid]=1
                readlink "/proc/$pid/fd/"{1,2} $([[ $name != tee ]] || echo "/proc/$pid/fd/3") | sed 's/^/log /'
                { readlink "/proc/$pid/cwd"; tr '\0=' '\n\n' <"/proc/$pid/cmdline"; } | sed -n 's|^/|place /|p'
            fi 2>/dev/null
            case $name in  # These would pass a signal on to programs with no handler, or have another use for it.
                srun | mpirun | mpiexec* | orte* | prte* | hydra* | starter* | *fuse* | uv | pixi | time | timeout) continue ;;
                tee | xargs | parallel | rsync | dd | node | pt_data_worker) continue ;;
            esac
            ((pid != keeper)) || continue
            ((flags & 1 || 16#$caught >> 22 & 1)) || to_end+=("$pid")  # It is neither a forked worker nor a shell.
            ((16#$caught >> 9 & 1 && !(16#$caught >> 25 & 1))) || continue  # What catches VTALRM too catches anything.
            catching[pid]=1
            [[ ${told[pid]} ]] || ((flags & 1 && catching[parent])) || { told[pid]=1; to_tell+=("$pid"); }
        done < <(ps -H -U "$UID" -o pid= -o ppid= -o flags= -o caught= -o comm=)
        if ((${#to_tell[@]})); then echo told; kill -URG "${!ours[@]}"; kill -USR1 "${to_tell[@]}"
        elif ((SECONDS >= until)); then echo ended; kill -URG "${!ours[@]}"; kill -TERM "${to_end[@]}"; return 0
        fi 2>/dev/null
        sleep 1
    done
}

# This looks for a file that the leg wrote, other than logs and code. A search that takes too long counts as a find.
leg_saved() {
    local places=("${leg_saves_in:-$PWD}/.") logs=() kind path found
    while read -r kind path; do
        if [[ $kind == log && -f $path ]]; then logs+=(! -samefile "$path")
        elif [[ $kind != place || $leg_saves_in || ! -w $path || $path/ =~ ^(/tmp|/var/tmp|/dev|/proc)/ ]]; then :
        elif [[ -d $path ]]; then places+=("$path/.")
        else places+=("$path"); fi
    done < <(sort -u "$leg_files.seen")
    found=$(timeout 10 find -L "${places[@]}" -maxdepth 8 \( -name '.?*' -o -name __pycache__ -o -name wandb \) -prune \
        -o -type f -user "$UID" -newer "$leg_files.start" "${logs[@]}" ! -name '*tfevents*' ! -name metrics.csv \
        ! -regex '.*\.\(out\|err\|log\|py\|sh\|yaml\|yml\)' -print -quit 2>/dev/null)
    [[ $? == 124 || $found ]]
}

leg_stop() { leg_say "$2"; exit "$1"; }
leg_stop_at_total() { leg_stop 96 "It stops, because it has had its total time."; }
leg_stop_unless_worthwhile() {
    ((!leg_is_last)) || leg_stop_at_total
    leg_saved || leg_stop 97 "It stops, because the leg saved nothing new in ${leg_saves_in:-$PWD}."
}

leg_begin() {
    local was_warned minutes start end
    ((SLURM_RESTART_COUNT)) && [[ -f $leg_files ]] && read -r leg_number leg_before was_warned leg_is_last <"$leg_files"
    ((!was_warned)) || leg_stop_unless_worthwhile  # The program requeued the job itself.
    ((minutes = leg_total_minutes - (leg_before + 59) / 60, minutes > 0)) || leg_stop_at_total
    read -r start end < <(leg_ask '%S %e')
    ((leg_number += 1, leg_is_last = 60 * minutes <= end - start))
    ((!leg_is_last)) || scontrol update JobId="$leg_job" TimeLimit="$minutes"
    leg_say "Leg $leg_number begins."
    scontrol show job "$leg_job" | grep -q ' Requeue=0' && leg_say "This cluster will not requeue it, so no leg can follow."
    mkdir -p "${leg_files%/*}" && find "${leg_files%/*}" -type f -mtime +120 -delete
    : >"$leg_files.seen" && : >"$leg_files.start" && leg_note 0 && printf '%s\n' \
        "${BASH_ENV:+source $(printf %q "$BASH_ENV")}" 'eval "${LEG_TRAP-}"' >"$leg_files.env"
}

leg_follow() {
    local body=$1 warner= give_up= noted=0 left status=143 nodes=${SLURM_JOB_NUM_NODES:-1} unfinished try
    while kill -0 "$body" 2>/dev/null && [[ ! $leg_is_ended ]] && ((!give_up || SECONDS < give_up)); do
        ((leg_before + SECONDS < 60 * leg_total_minutes)) || leg_is_warned=1 leg_is_last=1
        if [[ $leg_is_warned && ! $warner ]]; then
            leg_note 1; leg_say "The leg's time is nearly over, so its programs are asked to save."
            left=$(leg_ask %e); ((left -= $(date +%s)))
            ((left > 0 && leg_before + SECONDS < 60 * leg_total_minutes)) || left=60
            ((give_up = SECONDS + left - (left < 200 ? left / 7 : 30), left -= left < 300 ? left * 2 / 5 : 120))
            if ((nodes > 1)); then
                srun --quiet --overlap --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --export=ALL \
                    bash -c "$(declare -f leg_warn); leg_warn $$ $left" >>"$leg_files.seen" 2>/dev/null &
            else leg_warn $$ "$left" >>"$leg_files.seen" & fi
            warner=$!
        fi
        ((SECONDS < noted + 60)) || { noted=$SECONDS; leg_note $((warner > 0)); }  # A node may fail at any time.
        { sleep 1; } 2>/dev/null
    done
    if [[ $leg_is_ended ]]; then  # It was cancelled, preempted or requeued, and Slurm decides what follows.
        leg_note $((warner > 0)); [[ ! $warner ]] || kill "$warner" 2>/dev/null
        wait "$body"; exit
    fi
    kill -0 "$body" 2>/dev/null || { wait "$body"; status=$?; }
    [[ ! $warner ]] || { ((nodes == 1)) || sleep 2; kill "$warner"; wait "$warner"; } 2>/dev/null
    # A program that was asked to save, and then left quietly, may not have finished. The next leg shows whether it has.
    case $status in 0 | 75 | 85 | 99 | 124 | 138 | 143 | 151) unfinished='told|ended' ;; *) unfinished=ended ;; esac
    grep -qxE "$unfinished" "$leg_files.seen" || { leg_note 0; exit "$status"; }
    leg_stop_unless_worthwhile
    leg_note 0; leg_say "Leg $leg_number is over, and the job goes back in the queue."
    for try in 1 2 3; do  # With "Incomplete", a job that has just been cancelled stays so.
        scontrol requeue Incomplete "$leg_job" && { wait "$body"; exit 75; }
        sleep "$try"
    done
    leg_stop 98 "It stops, because Slurm would not requeue it."
}

if [[ ${SLURM_JOB_ID-} ]]; then
    leg_options=${-//[^eux]/} leg_number=0 leg_before=0 leg_is_last=0 leg_is_warned= leg_is_ended=; set +eux
    trap leg_is_warned=1 USR1; trap leg_is_ended=1 TERM
    leg_job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_JOB_ID:+_$SLURM_ARRAY_TASK_ID}
    leg_files=~/.gpu-portal/legs/$SLURM_CLUSTER_NAME-$SLURM_JOB_ID
    leg_begin || leg_stop 1 "It cannot count its legs in ${leg_files%/*}. Check that your home folder has room."
    (
        # On that signal, a shell lets what it has started finish, and then exits.
        export LEG_TRAP='trap "leg_status=\$?; for leg_pid in \$(jobs -pr); do
            while kill -0 \$leg_pid 2>/dev/null; do sleep 1; done; wait \$leg_pid || leg_status=\$?
        done; exit \$leg_status" URG'
        export BASH_ENV=$leg_files.env; eval "$LEG_TRAP TERM"; trap - INT QUIT
        [[ ! $leg_options ]] || set "-$leg_options"
        source "$0"
    ) <&0 &
    leg_follow $!
fi
