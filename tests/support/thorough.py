"""The tests that `scripts/test` leaves to `scripts/test --all`, so that CI ends within 45 minutes on two cores.

Each is long, and the main path of its feature has another test, which stays in.
"""

LISTED = {
    "These walk, in a browser, features that have tests without one": """
        test_from_a_canvas_export_to_a_budget_that_slurm_enforces
        test_an_admin_watches_the_cluster_and_runs_a_benchmark
        test_from_sign_up_through_a_council_to_ssh_and_a_job
        test_the_pages_in_a_browser_and_the_commands_beside_them
        test_from_a_split_vote_to_a_link_that_is_undone
        test_the_pages_say_what_happened_to_each_job
        test_it_is_in_my_jobs_with_its_live_log_its_diagnosis_and_a_copy
        test_jobs_that_run_out_of_memory_and_time_succeed_on_the_offered_retry
        test_a_template_a_sweep_a_dropped_file_and_a_script_from_disk_in_the_trial
        test_a_token_from_the_page_serves_the_command_line_until_it_is_revoked
        test_someone_whom_ray_does_not_serve_is_led_to_the_same_form_on_slurm
        test_the_torch_task_runs_on_ray_and_its_log_streams
        test_a_secret_is_stored_and_ticked_on_kubernetes_through_a_worker
        test_a_project_is_uploaded_and_site_cs_script_is_mended_and_run_in_a_container
        test_an_admin_replays_the_history_and_reads_a_layouts_settings
        test_a_slice_is_offered_with_its_earlier_start_and_taken_by_one_click
        test_site_as_script_reaches_slurm_after_one_fix_all
        test_files_are_selected_and_moved_by_keyboard_and_shown_as_what_they_are
        test_a_file_is_edited_and_run_and_nobody_else_gets_in
    """,
    "The example course walks these features in a browser": """
        test_one_click_opens_the_notebook_and_a_correction_and_the_staff_follow
        test_from_an_upload_to_a_students_job_form
        test_marks_a_leaderboard_and_a_question
        test_from_the_rules_to_the_download
    """,
    "These are further cases of what their neighbours test": """
        test_in_the_trial[postgresql]
        test_a_notebook_takes_two_clicks_and_a_jobs_output_four[desktop]
        test_on_campus_with_celery[rest-sqlite]
        test_start_lab_shows_a_refusal_on_the_form_and_cancels_a_job
        test_more_apps_and_shells_on_a_campus_whose_web_process_has_no_key
        test_personal_mode_uses_the_persons_own_ssh_setup[far]
        test_the_forms_for_ray_yaml_a_session_and_access_come_back_whole
        test_each_tab_and_each_page_of_the_history_has_its_own_draft_and_back_sends_nothing_twice
        test_a_tab_that_was_hidden_during_a_new_sign_in_is_loaded_anew
        test_a_change_that_a_killed_process_did_not_announce_is_shown_once_it_is_back[True]
        test_ray_runs_on_both_nodes_and_only_for_its_token_and_key
        test_on_kubernetes_as_far_as_a_played_kubelet_goes
        test_the_same_folder_runs_on_slurm_and_on_ray
        test_what_can_never_fit_ends_its_job_and_what_waits_its_turn_does_not
        test_states_stay_true_under_steady_submitting_an_accounting_outage_and_a_clock_step[ray]
        test_states_stay_true_under_steady_submitting_an_accounting_outage_and_a_clock_step[kubernetes]
        test_no_minute_holds_more_status_calls_than_the_budget[True]
        test_pip_packages_are_installed
        test_jupyter_offers_no_debugger_since_it_would_open_ports_on_the_node
        test_a_notebook_on_a_slice_is_ended_only_when_no_cell_runs_and_an_admin_allows_it
        test_a_venv_from_a_requirements_file_becomes_a_kernel
        test_what_staff_add_once_runs_for_a_student
        test_setup_runs_once_as_root_with_the_network_and_changes_its_image
    """,
}
NAMES = set(" ".join(LISTED.values()).split())


def among(items):
    """Return those of the collected tests that are listed, or that repeat an SSH test over slurmrestd.

    The tests of `schedulers/`, which hold the transports to one contract, all stay.
    """
    ids = {item.nodeid for item in items}

    def is_repeat(item):
        is_twin = item.name.endswith("[rest]") and item.nodeid.replace("[rest]", "[ssh]") in ids
        return is_twin and "schedulers" not in item.path.parts

    return [item for item in items if item.name in NAMES or is_repeat(item)]
