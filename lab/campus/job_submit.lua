-- A site's submit plugin: it has one rule of its own, and a notice for every job.
function slurm_job_submit(job, partitions, uid)
    if job.partition == "gpu" and not (job.tres_per_node or job.tres_per_job or job.tres_per_task) then
        slurm.log_user("Jobs in the gpu partition must ask for a GPU.")
        return slurm.ERROR
    end
    slurm.log_user("NOTICE: scratch is purged after 30 days.")
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
    return slurm.SUCCESS
end
