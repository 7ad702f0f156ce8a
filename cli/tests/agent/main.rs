//! The agent's binary against real sockets, replica processes and a real NATS server.

mod clients;
mod differential;
mod gateway;
mod harness;
mod healing;
mod http;
mod lifecycle;
mod sidecar;
mod streams;
mod transparency;

/// These mostly wait, and the test runner would start only one for each core. Its name sorts first.
#[test]
fn _slow_cases_side_by_side() {
    testbed::side_by_side![
        clients::a_connection_stays_for_the_idle_timeout,
        clients::d20_clients_that_stop_reading_are_no_work_and_are_cut_off,
        clients::r11_idle_clients_cannot_use_up_the_descriptors,
        healing::a_fault_that_all_share_restarts_nothing,
        healing::a_guest_is_stopped_without_the_coordinators_word,
        healing::a_reload_stops_at_a_release_that_answers_500,
        healing::r8_a_replica_that_answers_500_is_ejected_named_and_replaced,
        healing::r9_a_stopped_replica_with_a_ready_path_is_replaced,
        healing::r9_the_only_replica_hangs_and_is_replaced,
        streams::a_replica_that_sends_only_the_heads_of_streams_is_found_silent,
        streams::a_stream_that_stalls_until_its_client_gives_up_has_that_gap,
        streams::a_stream_through_another_nodes_gateway_outlasts_the_drain_timeout,
        streams::a_route_shows_by_its_streams_whether_they_are_work,
        streams::a_stopping_replica_finishes_its_stream_past_the_drain_timeout,
        streams::d19_probes_and_instant_429s_are_reported_apart_and_routes_are_folded,
        streams::d22_streams_that_end_are_work_and_are_judged_on_their_first_byte,
        transparency::a_gateways_deadline_runs_from_the_last_byte_or_is_the_calls_own,
        transparency::r10_a_sidecar_sets_no_deadline,
    ];
}
