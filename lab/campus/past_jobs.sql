-- 2,000 jobs that ended between 2 and 44 days ago. Every 50th is tina's, and the others go round the users.
SET @gpu = (SELECT id FROM tres_table WHERE type = 'gres' AND name = 'gpu');
INSERT INTO campus_job_table (
    id_job, id_assoc, id_qos, id_user, id_group, account, job_name, `partition`, nodelist, nodes_alloc, cpus_req,
    mem_req, timelimit, time_submit, time_eligible, time_start, time_end, state, exit_code, tres_req, tres_alloc,
    work_dir, priority, id_resv, id_wckey, het_job_id, het_job_offset, state_reason_prev
)
SELECT 10000 + seq, id_assoc, 1, uid, 200000, acct, CONCAT('train-', seq), 'gpu', 'gpu01', 1, 4,
    16000, 120, began - 60, began - 60, began, began + 1800 * (1 + seq % 3), IF(seq % 7, 3, 5), IF(seq % 7, 0, 256),
    tres, tres, CONCAT('/home/', user), 1000, 0, 0, 0, 4294967294, 0
FROM (
    SELECT seq, UNIX_TIMESTAMP() - 2 * 86400 - (2003 - seq) * 1800 AS began, IF(seq % 50, 2 + seq % 479, 1) AS person,
        CONCAT('1=4,2=16000,4=1,5=4,', @gpu, '=1') AS tres
    FROM seq_1_to_2000
) AS jobs
JOIN (
    SELECT id_assoc, acct, user,
        100000 + IF(user RLIKE '^u[0-9]+$', SUBSTR(user, 2), FIELD(user, 'tina', 'zoe', 'sam', 'mona')) AS uid
    FROM campus_assoc_table WHERE is_def AND user != ''
) AS people ON uid = 100000 + person;
