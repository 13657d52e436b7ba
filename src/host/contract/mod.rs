//! What the core relies on of a host, as tests that run on the node in memory and on a real one.
//!
//! `cargo test` runs the first. For the second, copy the library's test binary to a disposable
//! node, and run there:
//!
//! ```text
//! DISPOSABLE_NODE=1 BINARY host::contract::real --ignored --test-threads 1
//! ```

mod disk;
mod engine;
mod init;
mod memory_rig;
mod real_rig;
mod resources;
pub mod support;

/// Declares each function as a test on both kinds of node.
macro_rules! contract {
    ($($file:ident::$name:ident,)*) => {
        mod memory {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                super::$file::$name(&super::memory_rig::MemoryRig::new()).await;
            })*
        }

        mod real {
            $(#[tokio::test]
            #[ignore = "it needs a disposable node"]
            async fn $name() {
                super::$file::$name(&super::real_rig::RealRig::new()).await;
            })*
        }
    };
}

contract! {
    disk::state_files_are_written_listed_renamed_and_removed,
    disk::a_log_keeps_its_newer_lines,
    disk::a_lock_has_one_holder_until_it_is_dropped,
    disk::only_a_small_regular_file_is_read,
    disk::a_digest_follows_content_that_is_not_excluded,
    disk::a_file_is_seen_while_it_is_open_for_writing,
    engine::a_new_container_has_what_its_blueprint_says,
    engine::a_name_finds_its_swap_containers_and_nothing_else,
    engine::a_name_has_one_holder,
    engine::a_container_that_is_gone_can_be_stopped_and_removed,
    engine::a_remnant_holds_its_name_until_it_is_removed,
    engine::only_an_inspection_sees_a_lost_layer,
    engine::a_job_leaves_its_exit_code_and_its_log,
    engine::starts_stops_and_unpauses_can_be_repeated,
    engine::a_container_that_cannot_start_has_never_run,
    engine::a_host_port_has_one_user,
    engine::a_guest_starts_its_owner_and_keeps_it_from_removal,
    engine::anonymous_volumes_outlive_their_container_and_can_be_inherited,
    engine::an_unattended_job_times_out_and_removes_itself,
    engine::health_follows_the_probe_and_is_remembered_after_a_stop,
    engine::an_exec_gives_its_exit_code_and_its_output,
    engine::an_exec_outlives_its_caller_and_not_its_container,
    engine::images_are_found_by_name_or_id,
    engine::an_image_is_named_and_removed_only_without_containers,
    init::a_unit_runs_its_container_until_it_is_removed,
    init::a_unit_that_does_not_exist_is_inactive,
    init::a_unit_adopts_a_running_container_and_restarts_a_killed_one,
    init::a_unit_with_a_start_limit_gives_up,
    init::a_unit_keeps_trying_until_its_container_is_there,
    init::a_bad_exit_on_the_stop_signal_fails_the_unit_and_not_the_stop,
    init::restarts_and_stops_reach_dependants_and_starts_do_not,
    init::a_start_starts_what_the_unit_wants,
    init::a_changed_file_counts_after_a_reload_that_any_process_can_make,
    init::a_saved_copy_brings_back_the_file_or_its_absence,
    init::adopting_a_unit_does_not_restart_it,
    init::a_host_unit_is_installed,
    init::a_socket_reads_back_and_goes_with_its_unit,
    init::only_a_start_by_its_unit_gives_a_container_its_sockets,
    resources::each_kind_reads_back_as_it_was_created,
    resources::a_network_can_be_made_again_around_a_stopped_container,
    resources::only_a_variable_needs_its_secret_after_creation,
    resources::a_scheduled_job_runs_under_its_unit_unless_it_is_kept_down,
}
