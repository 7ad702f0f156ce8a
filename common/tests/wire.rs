//! Messages that a released version sent must decode whole, in both encodings.

use serde_json::{Value, json};
use simuscale_common::message::{self, *};

fn sample(kind: &str) -> (String, Value) {
    let path = format!("{}/samples/wire-v1/{kind}.json", env!("CARGO_MANIFEST_DIR"));
    let sample: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    (sample["subject"].as_str().unwrap().to_owned(), sample["message"].clone())
}

fn has_all_of(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, field)| has_all_of(&whole[key], field)),
        Value::Array(items) => {
            items.iter().enumerate().all(|(at, item)| has_all_of(&whole[at], item))
        }
        _ => whole == part,
    }
}

fn assert_decodes_whole<M: Message>(kind: &str) {
    let (subject, sent) = sample(kind);
    for payload in [serde_json::to_vec(&sent).unwrap(), rmp_serde::to_vec(&sent).unwrap()] {
        let decoded: M =
            message::decode(&subject, &payload).unwrap_or_else(|why| panic!("{kind}: {why}"));
        let again: Value =
            message::parse(&message::encode(&decoded, Encoding::Msgpack).unwrap()).unwrap();
        assert!(has_all_of(&again, &sent), "{kind}: {again}");
    }
}

#[test]
fn version_1_decodes_whole() {
    assert_decodes_whole::<Report>("report");
    assert_decodes_whole::<NodeReport>("node-report");
    assert_decodes_whole::<Decision>("decision");
    assert_decodes_whole::<Backfill>("backfill");
    assert_decodes_whole::<JudgedBackfill>("backfill");
    assert_decodes_whole::<LabelledThresholds>("thresholds");
    assert_decodes_whole::<ClusterStatusWithRoster>("cluster-status");
    assert_decodes_whole::<ClusterStatusWithRoster>("cluster-status-with-roster");
    assert_decodes_whole::<ClusterStatus>("cluster-status");
    assert_decodes_whole::<Assignment>("assignment");
    assert_decodes_whole::<AssignmentWithHealing>("assignment");
    assert_decodes_whole::<AssignmentWithHealing>("assignment-with-healing");
    assert_decodes_whole::<ReportWithHealing>("report");
    assert_decodes_whole::<Thresholds>("thresholds");
    assert_decodes_whole::<Overrides>("overrides");
    assert_decodes_whole::<Grant>("grant");
    assert_decodes_whole::<Resend>("resend");
    assert_decodes_whole::<ShareRequest>("resend");
    assert_decodes_whole::<ShareRequest>("resend-with-share");
    assert_decodes_whole::<StatusShare>("status-share");
}

#[test]
fn a_request_for_a_share_is_a_sane_resend_to_an_earlier_autoscaler() {
    let request = ShareRequest::new("edge".parse().unwrap(), Shard { shard: 1, shards: 4 });
    let payload = message::encode(&request, Encoding::Msgpack).unwrap();
    assert_eq!(message::decode::<Resend>(&request.subject(), &payload), Ok(request.resend));
}

#[test]
fn d2_each_kind_of_bad_message_is_named() {
    let (subject, good) = sample("thresholds");
    let with = |key: &str, value: Value| {
        let mut changed = good.clone();
        changed[key] = value;
        message::decode::<Thresholds>(&subject, &rmp_serde::to_vec(&changed).unwrap()).err()
    };
    assert_eq!(with("from_a_later_release", json!([1])), None);
    assert_eq!(with("v", json!(2)), Some(Refusal::NewerVersion));
    assert_eq!(with("startup_s", json!(1e308)), Some(Refusal::OutOfRange));
    assert_eq!(with("version", json!(-1)), Some(Refusal::Malformed));
    assert_eq!(with("service", json!("another")), Some(Refusal::WrongSubject));
    assert_eq!(with("padding", json!("x".repeat(MAX_PAYLOAD_BYTES))), Some(Refusal::Oversized));
    assert_eq!(
        with("deep", (0..100).fold(json!(0), |inner, _| json!([inner]))),
        Some(Refusal::Malformed)
    );
}

#[test]
fn a_version_counts_alike_as_the_first_key_and_as_the_last() {
    let (subject, sent) = sample("thresholds");
    let thresholds: Thresholds = serde_json::from_value(sent).unwrap();
    let mut payload = message::encode(&thresholds, Encoding::Msgpack).unwrap();
    assert_eq!(payload[1..4], *b"\xa1v\x01");
    for (version, expected) in [(1, Ok(thresholds)), (2, Err(Refusal::NewerVersion))] {
        payload[3] = version;
        let last = [&payload[..1], &payload[4..], &payload[1..4]].concat();
        assert_eq!(message::decode(&subject, &payload), expected);
        assert_eq!(message::decode(&subject, &last), expected);
    }
}

#[test]
fn stamps_are_ordered_by_uptime_and_then_by_sequence() {
    let stamp = |boot_id, uptime_s, sequence| simuscale_common::message::Stamp {
        boot_id,
        sequence,
        uptime_s,
        unix_s: 0.0,
    };
    let held = stamp(1, 50.0, 40);
    assert!(!held.supersedes(&held), "a duplicate");
    assert!(stamp(1, 50.0, 41).supersedes(&held), "the next one, at the same instant");
    assert!(stamp(1, 60.0, 1).supersedes(&held), "numbered anew");
    assert!(!held.supersedes(&stamp(1, 60.0, 1)), "late, from before the new numbers");
    assert!(stamp(2, 0.1, 1).supersedes(&held), "after a restart");
}
